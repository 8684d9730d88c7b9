// The watchdog's threads beside a running job. tests/launch/ has the jobs that it ends.

#include "runtime/faults/watchdog.h"

#include <atomic>

#include "tests/runtime/pipeline/rig.h"
#include "tests/support/world.h"

namespace stagecraft::test {
namespace {

using Watched = PipelineTest;

TEST_P(Watched, AHealthyJobGoesOnWithTheSameBits) {
  use_model(kSmall);
  const LayoutRequest layout{.schedule = "zb-h1", .microbatches = 4};
  Rig unwatched(world(), *kernels_, *model_, layout);
  Rig watched(world(), *kernels_, *model_, layout);

  Watchdog watchdog(world(), /*timeout_seconds=*/30);
  std::atomic<int> probes = 0;
  const Watchdog::Attachment attachment(watchdog, [&] {
    ++probes;
    return watched.runner().activity();
  });
  // By its third probe, a rank has both sent news and collected it.
  do {
    watchdog.enter("training");
    ASSERT_EQ(watched.step(), unwatched.step());
  } while (world().any(probes < 3));
}

INSTANTIATE_TEST_SUITE_P(On, Watched, testing::Values(Backend{DeviceKind::cpu, DType::fp32}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace stagecraft::test
