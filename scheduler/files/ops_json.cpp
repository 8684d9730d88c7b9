#include "scheduler/files/ops_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <string>
#include <utility>

#include "scheduler/files/text.h"

namespace stagecraft {

void check_ops_json_size(std::int64_t forwards) {
  constexpr std::int64_t kMaxListed = 1 << 22;
  if (forwards <= kMaxListed) return;
  throw std::invalid_argument(fmt::format(
      "stages times microbatches is {}, past the limit of {} for a list of ops; add --no-ops",
      forwards, kMaxListed));
}

void write_ops_json(const Timeline& timeline, const std::function<void(std::string_view)>& write) {
  std::string text = "[";
  for (std::size_t rank = 0; rank < timeline.ranks.size(); ++rank) {
    write(std::exchange(text, {}));
    std::vector<TimedOp> ops;
    std::ranges::merge(timeline.ranks[rank].ops, timeline.ranks[rank].channel,
                       std::back_inserter(ops), {}, &TimedOp::start, &TimedOp::start);
    for (const auto& [op, start, end] : ops) {
      const std::string_view name = name_of(op.kind);
      text += fmt::format(
          R"({{"rank":{},"stage":{},"microbatch":{},"op":"{}","start":{},"end":{}}},)", rank,
          op.stage, op.microbatch, is_compute(op.kind) ? name : lower_case(name), start, end);
    }
  }
  text.back() = ']';
  write(text);
}

}  // namespace stagecraft
