#include <gmock/gmock.h>

#include <cmath>
#include <sstream>

#include "scheduler/evaluate.h"
#include "scheduler/pictures/plot.h"
#include "scheduler/pictures/svg.h"
#include "scheduler/pictures/timeline_pictures.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Timeline timeline_of(const std::string& name, const ScheduleRequest& request) {
  Timeline timeline;
  evaluate(make_schedule(name, request), request.costs, &timeline);
  return timeline;
}

int count(const std::string& text, const std::string& part) {
  int found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

TEST(TimelineText, DrawsOpsToScale) {
  EXPECT_THAT(timeline_text(timeline_of("1f1b", {2, 2}), {.width = 30}),
              StartsWith("rank 0 F0F1....X0--..X1--\n"
                         "rank 1 ..F0X0--F1X1--....\n"
                         "time   0                9\n"));
}

TEST(TimelineText, FitsTheWidth) {
  for (const int width : {24, 80, 200}) {
    std::istringstream text(timeline_text(timeline_of("dualpipe-v", {40, 90}), {width}));
    for (std::string line; std::getline(text, line);) EXPECT_LE(line.size(), width) << line;
  }
}

TEST(TimelineText, HasColourOnlyWhenAsked) {
  const Timeline timeline = timeline_of("zb-h1", {2, 4});
  EXPECT_THAT(timeline_text(timeline, {.colour = true}), HasSubstr("\x1b["));
  EXPECT_THAT(timeline_text(timeline, {.colour = false}), Not(HasSubstr("\x1b")));
}

TEST(TimelineSvg, HasEveryOpAndEscapesItsTitle) {
  const std::string svg = timeline_svg(timeline_of("zb-h1", {2, 4}), {"<a&b>\x01\xFF\xC3\xA9"});
  EXPECT_EQ(count(svg, "<title>"), 24);
  EXPECT_THAT(svg, HasSubstr("<title>1F0: 1 to 2</title>"));
  EXPECT_THAT(svg, HasSubstr(">&lt;a&amp;b&gt;??\xC3\xA9<"));
}

TEST(TimelineSvg, SurvivesAStepThatTakesNoTime) {
  const Timeline timeline = timeline_of("1f1b", {2, 2, {}, {{{0, 0, 0, 0, 0}}}});
  EXPECT_THAT(timeline_svg(timeline, {}), Not(HasSubstr("nan")));
  EXPECT_THAT(timeline_text(timeline, {}), StartsWith("rank 0 .\n"));
}

TEST(Scale, PicksRoundTicks) {
  EXPECT_THAT(Scale(0, 97, 0, 280).ticks(), ElementsAre(0, 20, 40, 60, 80));
  EXPECT_THAT(Scale(3, 4000, 0, 280, true).ticks(), ElementsAre(10, 100, 1000));
  EXPECT_DOUBLE_EQ(Scale(1, 100, 0, 280, true)(10), 140);
}

TEST(Plot, SharesALegendAndSkipsWhatItCannotShow) {
  const Plot::Series series = {"a<b", {{1, 1}, {2, 0}, {4, NAN}, {8, 3}}};
  const std::string svg = plot_svg(
      {"title", {{"linear", {}, {}, {series}}, {"log", {}, {.logarithmic = true}, {series}}}});
  EXPECT_EQ(count(svg, "a&lt;b"), 1);
  EXPECT_EQ(count(svg, "<circle"), 3 + 2 + 1);
  EXPECT_THAT(svg, Not(HasSubstr("nan")));
}

}  // namespace
}  // namespace stagecraft
