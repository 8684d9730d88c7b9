#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "scheduler/pictures/survey.h"
#include "scheduler/pictures/svg.h"
#include "scheduler/pictures/timeline_pictures.h"

namespace stagecraft {
namespace {

constexpr std::size_t kMaxOps = 200'000;
constexpr double kLeft = 72;
constexpr double kRight = 24;
constexpr double kTop = 64;
constexpr double kRowHeight = 26;
constexpr double kChannelHeight = 16;
constexpr double kMemoryHeight = 150;
constexpr double kPixelsPerOp = 17;
constexpr double kDigitWidth = 6;

// Where any rank offloads, each has a lane for its channel beneath its compute ops.
double top_of(int rank, const TimelineSurvey& survey) {
  return kTop + rank * (kRowHeight + (survey.has(OpKind::Offload) ? kChannelHeight + 4 : 0));
}

void draw_legend(Svg& svg, const TimelineSurvey& survey) {
  constexpr double kKey = 12;
  double x = kLeft;
  for (const OpLook& look : kOpLooks) {
    if (!survey.has(look.kind)) continue;
    svg.rectangle({x, 39}, {kKey, kKey}, fmt::format("fill='{}'", look.dark.svg));
    if (survey.has_light_ops) {
      x += kKey;
      svg.rectangle({x, 39}, {kKey, kKey}, fmt::format("fill='{}'", look.light.svg));
    }
    const std::string label = is_compute(look.kind)
                                  ? fmt::format("{}: {}", name_of(look.kind), look.meaning)
                                  : std::string(look.meaning);
    svg.text({x + kKey + 5, 49}, label);
    x += kKey + 24 + kDigitWidth * label.size();
  }
  svg.text({x, 49},
           survey.has_light_ops ? "Numbers are microbatches; a rank's stages alternate in shade."
                                : "Numbers are microbatches.",
           "fill='#666'");
}

void draw_op(Svg& svg, const TimedOp& timed, bool light, const Scale& x, double top) {
  const OpLook& look = look_of(timed.op.kind);
  const double left = x(timed.start);
  const double width = x(timed.end) - left;
  const double height = is_compute(timed.op.kind) ? kRowHeight : kChannelHeight;
  svg.rectangle({left, top}, {width, height - 2},
                fmt::format("fill='{}'{}", (light ? look.light : look.dark).svg,
                            width > 3 ? " stroke='white'" : ""),
                fmt::format("{}: {:g} to {:g}", to_string(timed.op), timed.start, timed.end));
  const std::string number = std::to_string(timed.op.microbatch);
  if (width < kDigitWidth * number.size() + 2) return;
  svg.text({left + width / 2, top + height / 2 + 3}, number,
           fmt::format("{} font-size='10'{}", kCentred, light ? "" : " fill='white'"));
}

void draw_memory(Svg& svg, const Timeline& timeline, const TimelineLabels& labels,
                 const TimelineSurvey& survey, const Scale& x, double top) {
  double peak = labels.memory_limit.value_or(0);
  for (const Timeline::Rank& rank : timeline.ranks) {
    for (const MemoryLevel& level : rank.memory) peak = std::max(peak, level.held);
  }
  const Scale y(0, 1.08 * peak, top + kMemoryHeight, top);
  const auto rule = [&](double held, std::string_view style) {
    svg.line({{x(survey.begin), y(held)}, {x(survey.end), y(held)}}, style);
  };
  for (const double tick : y.ticks()) {
    rule(tick, kGridLine);
    svg.text({kLeft - 6, y(tick) + 4}, tick_label(tick), kRightAligned);
  }
  svg.text({-(top + kMemoryHeight / 2), 20}, labels.memory, kCentred + " transform='rotate(-90)'");
  if (labels.memory_limit) {
    rule(*labels.memory_limit, "stroke='#b00' stroke-dasharray='6 4'");
    svg.text({x(survey.end), y(*labels.memory_limit) - 4}, "limit", kRightAligned + " fill='#b00'");
  }

  // Rank 0, which usually holds the most, is drawn last.
  for (int rank = static_cast<int>(timeline.ranks.size()) - 1; rank >= 0; --rank) {
    std::vector<Point> steps = {{x(survey.begin), y(0)}};
    for (const MemoryLevel& level : timeline.ranks[rank].memory) {
      const double at = x(std::clamp(level.time, survey.begin, survey.end));
      steps.push_back({at, steps.back().y});
      steps.push_back({at, y(level.held)});
    }
    const std::string stroke = fmt::format("stroke='{}' stroke-width='1.5'", series_colour(rank));
    svg.line(steps, stroke);
    const double key = top_of(rank, survey) + kRowHeight / 2 - 1;
    svg.line({{6, key}, {18, key}}, stroke);
  }
}

}  // namespace

void check_svg_size(std::size_t ops) {
  if (ops <= kMaxOps) return;
  throw std::invalid_argument(
      fmt::format("{} ops is past the limit of {} for a picture; draw fewer ranks or microbatches",
                  ops, kMaxOps));
}

std::string timeline_svg(const Timeline& timeline, const TimelineLabels& labels) {
  const TimelineSurvey survey(timeline);
  check_svg_size(survey.ops);
  const int ranks = static_cast<int>(timeline.ranks.size());
  const bool has_memory = std::ranges::any_of(
      timeline.ranks, [](const Timeline::Rank& rank) { return !rank.memory.empty(); });
  const double width = std::clamp(kPixelsPerOp * survey.ops / std::max(ranks, 1), 900.0, 6000.0);
  const double memory_top = top_of(ranks, survey) + 14;
  const double bottom = has_memory ? memory_top + kMemoryHeight : top_of(ranks, survey);
  const Scale x(survey.begin, survey.end, kLeft, kLeft + width);

  Svg svg(kLeft + width + kRight, bottom + 44);
  svg.text({kLeft, 24}, labels.title, kHeading);
  draw_legend(svg, survey);
  for (const double tick : x.ticks()) {
    svg.line({{x(tick), kTop}, {x(tick), bottom}}, kGridLine);
    svg.text({x(tick), bottom + 16}, tick_label(tick), kCentred);
  }
  svg.text({kLeft + width / 2, bottom + 34}, labels.time, kCentred);

  for (int rank = 0; rank < ranks; ++rank) {
    const double top = top_of(rank, survey);
    svg.text({kLeft - 6, top + 16}, fmt::format("rank {}", rank), kRightAligned);
    svg.rectangle({kLeft, top}, {width, kRowHeight - 2}, "fill='#efefef'");
    for (const TimedOp& timed : timeline.ranks[rank].ops) {
      draw_op(svg, timed, survey.is_light(rank, timed.op), x, top);
    }
    if (!survey.has(OpKind::Offload)) continue;
    const double lane = top + kRowHeight;
    svg.text({kLeft - 6, lane + 11}, "channel", kRightAligned + " font-size='10' fill='#666'");
    svg.rectangle({kLeft, lane}, {width, kChannelHeight - 2}, "fill='#f7f7f7'");
    for (const TimedOp& timed : timeline.ranks[rank].channel) {
      draw_op(svg, timed, survey.is_light(rank, timed.op), x, lane);
    }
  }
  if (has_memory) draw_memory(svg, timeline, labels, survey, x, memory_top);
  return std::move(svg).finish();
}

}  // namespace stagecraft
