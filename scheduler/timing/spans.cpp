#include "scheduler/timing/spans.h"

#include <algorithm>
#include <array>
#include <map>

namespace stagecraft {
namespace {

constexpr std::array kCollectiveNames = {"",           "send",      "receive", "reduce-scatter",
                                         "all-gather", "all-to-all"};
constexpr std::array kAxisNames = {"data", "pipeline", "context", "tensor"};

bool continues(const Instruction& earlier, const Instruction& later) {
  return earlier.column == later.column && (later.column >= 0 || earlier.action == later.action);
}

}  // namespace

std::vector<Span> spans_of(const Program& program, Timed timed) {
  std::vector<Span> spans;
  std::size_t computing = 0;  // the compute stream's latest span
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    const Instruction& instruction = program.instructions[index];
    if (instruction.stream != kComputeStream) {
      if (timed == Timed::all_streams) spans.push_back({index, index});
    } else if (index > 0 && continues(program.instructions[spans[computing].last], instruction)) {
      spans[computing].last = index;
    } else {
      computing = spans.size();
      spans.push_back({index, index});
    }
  }
  return spans;
}

std::int64_t peak_live_bytes(const Program& program, const Span& span) {
  const auto instructions = program.instructions.begin();
  return std::ranges::max_element(instructions + span.first, instructions + span.last + 1, {},
                                  &Instruction::live_bytes)
      ->live_bytes;
}

std::vector<Handover> handovers_of(const Plan& plan, const StepSpans& spans) {
  // Keyed by pipeline, microbatch, direction and place in that direction, so that the op that takes
  // a result has the key after the op that makes it.
  std::map<std::array<int, 4>, std::pair<int, Span>> ops;
  for (int rank = 0; rank < std::ssize(spans); ++rank) {
    for (const Span& span : spans[rank]) {
      const Instruction& first = plan.program_of(rank).instructions[span.first];
      if (first.column < 0 || first.op.kind == OpKind::W) continue;
      const int direction = first.op.kind == OpKind::F ? 1 : -1;
      ops[{plan.mesh.pipeline_of(rank), first.op.microbatch, direction,
           direction * first.op.stage}] = {rank, span};
    }
  }
  std::vector<Handover> handovers;
  for (const auto& [key, from] : ops) {
    const auto to = ops.find({key[0], key[1], key[2], key[3] + 1});
    if (to == ops.end() || to->second.first == from.first) continue;
    handovers.push_back({from.first, from.second, to->second.first, to->second.second});
  }
  return handovers;
}

std::string label_of(const Instruction& instruction) {
  switch (instruction.action) {
    case Action::forward:
    case Action::recompute:
    case Action::backward_input:
    case Action::backward_weight:
    case Action::evaluate: return to_string(instruction.op);
    case Action::exchange:
      if (instruction.bucket >= 0)
        return instruction.reduces_gradients() ? "reduce gradients" : "share weights";
      return kCollectiveNames[static_cast<int>(instruction.collective)] +
             (" " + to_string(instruction.op));
    case Action::store: return instruction.bucket < 0 ? to_string(instruction.op) : "offload state";
    case Action::load: return instruction.bucket < 0 ? to_string(instruction.op) : "reload state";
    case Action::begin: return "begin";
    case Action::clear: return "clear";
    case Action::speculative_update: return "guess update";
    case Action::sum_totals: return "sum totals";
    case Action::take_norm: return "take norm";
    case Action::update: return "update";
    case Action::finish: return "finish";
  }
  return {};
}

std::string stream_name(const Instruction& instruction) {
  if (instruction.stream == kComputeStream) return "compute";
  if (instruction.stream == kReductionStream) return "reduction";
  if (instruction.stream == kHostStream) return "host offload";
  if (instruction.stream == kDiskStream) return "ssd offload";
  if (instruction.peer < 0) return kAxisNames[static_cast<int>(instruction.axis)];
  return (instruction.collective == Collective::send ? "to rank " : "from rank ") +
         std::to_string(instruction.peer);
}

}  // namespace stagecraft
