// Our generators against the zero-bubble paper's figures. pytorch_check.py compares them with
// PyTorch's.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>

#include "scheduler/evaluate.h"
#include "scheduler/published_bubbles.h"

namespace stagecraft {
namespace {

// The fixed patterns must give the published rate, and the schedules that fit themselves to the
// costs may beat it.
TEST(Peers, PublishedBubbleRatesAreMetOrBeaten) {
  for (const PublishedSetting& setting : published_bubbles()) {
    for (const auto& [name, request, rate] : setting.bubbles) {
      // The paper's evaluator leaves out some of the waits of interleaved.
      if (name == "interleaved") continue;
      SCOPED_TRACE(fmt::format("{} {} M={}", name, setting.model, request.microbatches));
      const Evaluation result = evaluate(make_schedule(name, request), request.costs);
      const long excess = std::lround(1e4 * result.bubble(result.span)) - std::lround(1e4 * rate);
      EXPECT_LE(excess, 0);
      EXPECT_TRUE(excess == 0 || name == "zb-1p" || name == "zb-2p" || name == "zb-v");
    }
  }
}

}  // namespace
}  // namespace stagecraft
