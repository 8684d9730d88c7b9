#include "scheduler/pictures/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace stagecraft {
namespace {

// Every name in a trace is made here or by the scheduler, so none needs escaping.
class TraceWriter {
 public:
  TraceWriter(const Plan& plan, double origin) : plan_(plan), origin_(origin) {}

  void name_tracks(int rank) {
    add(fmt::format(R"("ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}"}})",
                    rank + kFirstId, rank));
    std::set<int> named;
    for (const Instruction& instruction : plan_.program_of(rank).instructions) {
      if (!named.insert(instruction.stream).second) continue;
      add(fmt::format(R"("ph":"M","name":"thread_name",{},"args":{{"name":"{}"}})",
                      track(rank, instruction.stream), stream_name(instruction)));
    }
  }

  void add_span(int rank, const Span& span) {
    const Instruction& first = plan_.program_of(rank).instructions[span.first];
    const std::string_view category = first.column >= 0        ? name_of(first.op.kind)
                                      : first.peer >= 0        ? "transfer"
                                      : first.segments != 0    ? "collective"
                                      : !first.extents.empty() ? name_of(first.op.kind)
                                                               : "optimizer";
    add(fmt::format(R"("ph":"X","name":"{}","cat":"{}",{},"ts":{:.3f},"dur":{:.3f})",
                    label_of(first), category, track(rank, first.stream), microseconds(span.start),
                    (span.end - span.start) * 1e6));
    if (first.stream != kComputeStream) return;
    add(fmt::format(R"("ph":"C","name":"activations","pid":{},"ts":{:.3f},"args":{{"bytes":{}}})",
                    rank + kFirstId, microseconds(span.start),
                    peak_live_bytes(plan_.program_of(rank), span)));
  }

  // A viewer attaches each end of an arrow to the op that is running at that end's time.
  void add_arrow(const Handover& handover) {
    const auto add_end = [&](const char* phase, int rank, const Span& span) {
      add(fmt::format(R"("ph":"{}","bp":"e","name":"result","cat":"flow","id":{},{},"ts":{:.3f})",
                      phase, arrows_, track(rank, kComputeStream),
                      microseconds((span.start + span.end) / 2)));
    };
    ++arrows_;
    add_end("s", handover.from_rank, handover.from);
    add_end("f", handover.to_rank, handover.to);
  }

  std::string finish() const {
    return R"({"displayTimeUnit":"ms","traceEvents":[)" + events_ + "\n]}\n";
  }

 private:
  void add(const std::string& fields) {
    events_ += (events_.empty() ? "\n{" : ",\n{") + fields + '}';
  }
  double microseconds(double time) const { return (time - origin_) * 1e6; }

  // Viewers take 0 for the kernel's idle task, and expect no two threads to share a number.
  static constexpr int kFirstId = 1;
  std::string track(int rank, int stream) const {
    const std::int64_t streams = kFirstLinkStream + std::ssize(plan_.links);
    const std::int64_t ranks = plan_.mesh.ranks();
    return fmt::format(R"("pid":{},"tid":{})", rank + kFirstId,
                       kFirstId + ranks + rank * streams + stream);
  }

  const Plan& plan_;
  double origin_;
  std::string events_;
  std::int64_t arrows_ = 0;
};

}  // namespace

std::string trace_json(const Plan& plan, const std::vector<StepSpans>& steps) {
  const auto beginning = [](const std::vector<Span>& spans) { return spans.front().start; };
  TraceWriter writer(plan, beginning(*std::ranges::min_element(steps.at(0), {}, beginning)));
  for (int rank = 0; rank < std::ssize(steps[0]); ++rank) writer.name_tracks(rank);
  for (const StepSpans& step : steps) {
    for (int rank = 0; rank < std::ssize(step); ++rank) {
      for (const Span& span : step[rank]) writer.add_span(rank, span);
    }
    for (const Handover& handover : handovers_of(plan, step)) writer.add_arrow(handover);
  }
  return writer.finish();
}

}  // namespace stagecraft
