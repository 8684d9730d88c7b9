#include "scheduler/lowering/buffers.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "scheduler/lowering/pools.h"

namespace stagecraft::lowering {
namespace {

// The instructions from which, and through which, a value has its slot.
struct Life {
  int first;
  int last;
};

// A hop's buffers outlive the instruction at both ends, so that neither side's compute waits for
// the other's:
// - A receive takes its slots before the kernels that are running when the data leaves. It is held
//   back until then, since a waiting NCCL kernel spins on multiprocessors; so is a reduction.
// - Sent values keep their slots until the link's next send, by when they have had an op's time to
// go.
std::map<std::int64_t, Life> lives_of(std::vector<Instruction>& instructions) {
  const int count = static_cast<int>(instructions.size());
  std::map<std::int64_t, Life> lives;
  std::map<int, std::vector<std::int64_t>> last_sent;  // by stream
  int running = 0;
  int before_running = -1;
  for (int index = 0; index < count; ++index) {
    Instruction& instruction = instructions[index];
    const bool receives = instruction.collective == Collective::receive;
    for (const std::int64_t value : instruction.operands) {
      if (value == kAbsent) continue;
      lives.try_emplace(value, Life{receives ? running : index, index}).first->second.last = index;
    }
    if (instruction.stream == kComputeStream) {
      before_running = std::exchange(running, index);
    } else if (instruction.collective == Collective::send) {
      for (const std::int64_t value :
           std::exchange(last_sent[instruction.stream], instruction.operands))
        lives[value].last = index;
      for (const std::int64_t value : instruction.operands) lives[value].last = count - 1;
    } else if (before_running > 0 && (receives || instruction.reduces_gradients())) {
      instruction.waits.push_back(before_running);
    }
  }
  return lives;
}

// Lays the slots out by how long they are in use, and turns operands from slots into offsets.
void lay_out(Program& program, std::vector<ArenaSlot>& slots) {
  std::vector<ArenaSlot*> order;
  order.reserve(slots.size());
  for (ArenaSlot& slot : slots) order.push_back(&slot);
  std::ranges::stable_sort(
      order, {}, [](const ArenaSlot* slot) { return slot->first_user - slot->last_user; });
  for (ArenaSlot* slot : order) {
    slot->offset = std::exchange(program.arena_bytes, program.arena_bytes + slot->bytes);
  }
  for (Instruction& instruction : program.instructions) {
    for (std::int64_t& operand : instruction.operands) {
      if (operand != kAbsent) operand = slots[operand].offset;
    }
  }
  std::ranges::sort(slots, {}, &ArenaSlot::offset);
}

}  // namespace

std::vector<ArenaSlot> assign_buffers(Program& program,
                                      const std::vector<std::int64_t>& value_bytes,
                                      std::int64_t alignment, const Holds& holds) {
  std::vector<Instruction>& instructions = program.instructions;
  std::vector<std::vector<std::int64_t>> born(instructions.size());
  std::vector<std::vector<std::int64_t>> dying(instructions.size());
  for (const auto& [value, life] : lives_of(instructions)) {
    const auto hold = holds.find(value);
    born[life.first].push_back(value);
    dying[hold == holds.end() ? life.last : std::max(life.last, hold->second)].push_back(value);
  }

  Pools pools(alignment);
  std::vector<ArenaSlot> slots;
  std::unordered_map<std::int64_t, int> slot_of;  // by value
  const auto end_for = [&](int user) {
    return instructions[user].extents.empty() ? Pools::End::warm : Pools::End::cold;
  };
  for (int index = 0; index < std::ssize(instructions); ++index) {
    Instruction& instruction = instructions[index];
    for (const std::int64_t value : born[index]) {
      slot_of[value] = pools.take(value_bytes[value], end_for(index));
      if (slots.size() < pools.slots().size())
        slots.push_back({.bytes = pools.slots().back().bytes});
    }
    instruction.live_bytes = pools.live_bytes();
    for (std::int64_t& operand : instruction.operands) {
      if (operand == kAbsent) continue;
      operand = slot_of.at(operand);
      ArenaSlot& slot = slots[operand];
      if (slot.last_user < 0) {
        slot.first_user = index;
      } else {
        instruction.waits.push_back(slot.last_user);
      }
      slot.last_user = index;
    }
    for (const std::int64_t value : dying[index]) {
      const int slot = slot_of.extract(value).mapped();
      pools.give_back(slot, end_for(slots[slot].last_user));
    }
  }
  lay_out(program, slots);
  return slots;
}

}  // namespace stagecraft::lowering
