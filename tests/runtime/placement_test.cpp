#include <cstdlib>

#include "runtime/placement/cores.h"
#include "runtime/placement/gpus.h"
#include "runtime/placement/topology.h"
#include "tests/support/host_xml.h"
#include "tests/support/refusal.h"
#include "tests/support/temp_directory.h"

namespace stagecraft {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

const std::vector<std::string> kTwoGpus = {"a", "b"};

TEST(Gpus, RanksTakeThemInTheirOrderOnEachHost) {
  const GpuAssignment assignment = assign_gpus(
      {{"x", kTwoGpus}, {"y", kTwoGpus}, {"x", kTwoGpus}, {"y", kTwoGpus}}, GpuSharing::shared);
  EXPECT_THAT(assignment, FieldsAre(ElementsAre(0, 0, 1, 1), GpuSharing::exclusive, false));
}

TEST(Gpus, ARankThatSeesOnlyItsOwnTakesThat) {
  EXPECT_THAT(assign_gpus({{"x", {"a"}}, {"x", {"b"}}}, GpuSharing::exclusive),
              FieldsAre(ElementsAre(0, 0), GpuSharing::exclusive, true));
}

TEST(Gpus, SharingNeedsLeave) {
  const std::vector<GpuView> ranks(3, {"x", kTwoGpus});
  EXPECT_THAT([&] { assign_gpus(ranks, GpuSharing::exclusive); },
              test::refuses("ranks 0 and 2", "3 ranks for 2", "--share-gpu"));
  EXPECT_THAT(assign_gpus(ranks, GpuSharing::shared),
              FieldsAre(ElementsAre(0, 1, 0), GpuSharing::shared, false));
}

TEST(Cores, ThoseThatADefaultBindingLeavesIdleAreDealtOut) {
  const std::vector<int> all = {0, 1, 2, 3, 4, 5, 6};
  const std::vector<CoreView> ranks = {{"x", {0}, all}, {"x", {1}, all}, {"y", {0}, all}};
  EXPECT_THAT(share_cores(ranks, 0), FieldsAre(ElementsAre(0, 1, 2), 3));
  EXPECT_THAT(share_cores(ranks, 1), FieldsAre(ElementsAre(3, 4, 5, 6), 3));
  EXPECT_THAT(share_cores(ranks, 2), FieldsAre(all, 7));
}

TEST(Cores, ABindingThatWasAskedForStays) {
  EXPECT_THAT(share_cores({{"x", {0}}, {"x", {1}}}, 1), FieldsAre(ElementsAre(1), 1));
  EXPECT_EQ(share_cores({{"x", {0, 1, 2, 3}}, {"x", {0, 1, 2, 3}}}, 1).threads, 2);
  EXPECT_EQ(share_cores(std::vector<CoreView>(3, {"x", {0, 1}}), 1).threads, 1);
}

const std::vector<int> kFirstSocket = {0, 1, 2, 3};
const std::vector<int> kSecondSocket = {4, 5, 6, 7};
const std::vector<int> kBothSockets = {0, 1, 2, 3, 4, 5, 6, 7};

TEST(Cores, AnUnboundRankTakesThoseNearItsGpu) {
  const std::vector<CoreView> ranks = {{"x", kBothSockets, {}, kSecondSocket},
                                       {"x", kBothSockets, {}, kSecondSocket},
                                       {"x", kBothSockets, {}, kFirstSocket}};
  EXPECT_THAT(share_cores(ranks, 0), FieldsAre(kSecondSocket, 2));
  EXPECT_THAT(share_cores(ranks, 2), FieldsAre(kFirstSocket, 4));
  // Open MPI's default put it on the wrong socket.
  EXPECT_EQ(share_cores({{"x", kFirstSocket, kBothSockets, kSecondSocket}}, 0).cores,
            kSecondSocket);
}

TEST(Cores, NoRankLeavesTheCoresThatItWasGivenForItsGpu) {
  EXPECT_EQ(share_cores({{"x", kFirstSocket, {}, kSecondSocket}}, 0).cores, kFirstSocket);
  EXPECT_THAT(share_cores({{"x", {2, 3, 4, 5}, {}, kSecondSocket}}, 0).cores, ElementsAre(4, 5));
}

TEST(Cores, RanksDoNotCrowdOntoTooFewNearOnes) {
  const std::vector<int> given = {0, 1, 2, 3, 4};
  EXPECT_EQ(share_cores(std::vector<CoreView>(2, {"x", given, {}, kSecondSocket}), 0).cores, given);
}

TEST(Topology, FindsTheCoresAndTheMemoryNextToADevice) {
  const test::TempDirectory folder;
  const std::string host = test::host_xml(
      {{{0, 1, 40, 41}, "0000:1b:00.0"}, {{2, 3, 42, 43}, "0001:c3:00.0"}}, "0000:05:00.0");
  setenv("HWLOC_XMLFILE", folder.write("host.xml", host).c_str(), /*overwrite=*/1);
  const Topology topology;
  unsetenv("HWLOC_XMLFILE");
  EXPECT_THAT(topology.near_device("0000:1b:00.0"),
              FieldsAre(ElementsAre(0, 1, 40, 41), ElementsAre(0)));
  EXPECT_THAT(topology.near_device("0001:c3:00.0"),
              FieldsAre(ElementsAre(2, 3, 42, 43), ElementsAre(1)));
  for (const char* nowhere : {"0000:05:00.0", "0000:06:00.0"}) {
    EXPECT_THAT(topology.near_device(nowhere), FieldsAre(ElementsAre(), ElementsAre()));
  }
}

}  // namespace
}  // namespace stagecraft
