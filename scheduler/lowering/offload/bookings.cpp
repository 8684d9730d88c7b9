#include "scheduler/lowering/offload/bookings.h"

#include <algorithm>
#include <iterator>

#include "scheduler/lowering/pools.h"

namespace stagecraft::lowering {
namespace {

// By size, how many slots the period needs.
std::map<std::int64_t, int> slots_of(const IdlePeriod& period) {
  std::map<std::int64_t, int> slots;
  for (const std::int64_t bytes : period.sizes) ++slots[rounded_up(bytes, kPageBytes)];
  return slots;
}

// The tier may keep the copy from the tensor's previous period, so its room is taken one step
// early.
int first_step(const IdlePeriod& period) { return std::max(period.from - 1, 0); }

}  // namespace

double Bookings::earliest(double time, double seconds) const {
  auto next = busy_.upper_bound(time);
  if (next != busy_.begin()) time = std::max(time, std::prev(next)->second);
  for (; next != busy_.end() && next->first < time + seconds; ++next) time = next->second;
  return time;
}

double Bookings::latest(double time, double seconds) const {
  auto last = std::make_reverse_iterator(busy_.lower_bound(time));
  for (; last != busy_.rend() && last->second > time - seconds; ++last) time = last->first;
  return time - seconds;
}

void Bookings::book(double start, double seconds) {
  if (seconds <= 0) return;
  busy_seconds_ += seconds;
  double end = start + seconds;
  auto next = busy_.upper_bound(start);
  if (next != busy_.begin() && std::prev(next)->second >= start) start = (--next)->first;
  for (; next != busy_.end() && next->first <= end; next = busy_.erase(next)) {
    end = std::max(end, next->second);
  }
  busy_[start] = end;
}

bool Bookings::has_room(const IdlePeriod& period) const {
  if (channel_.capacity == TierChannel::kNoCapacity) return true;
  std::int64_t taken = taken_;
  for (auto [bytes, more] : slots_of(period)) {
    if (const auto found = pools_.find(bytes); found != pools_.end()) {
      const auto in_use = found->second.in_use.begin();
      more -= found->second.slots -
              *std::max_element(in_use + first_step(period), in_use + period.to + 1);
    }
    taken += std::max(more, 0) * bytes;
  }
  return taken <= channel_.capacity;
}

void Bookings::take_room(const IdlePeriod& period) {
  if (channel_.capacity == TierChannel::kNoCapacity) return;
  for (const auto& [bytes, count] : slots_of(period)) {
    Pool& pool = pools_[bytes];
    pool.in_use.resize(steps_);
    const int before = pool.slots;
    for (int step = first_step(period); step <= period.to; ++step) {
      pool.slots = std::max(pool.slots, pool.in_use[step] += count);
    }
    taken_ += (pool.slots - before) * bytes;
  }
}

}  // namespace stagecraft::lowering
