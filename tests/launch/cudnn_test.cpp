// What `train` says of cuDNN, which here is the emulator's.

#include "tests/launch/train_fixture.h"

namespace stagecraft::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

class TrainWithCudnn : public Train {
 protected:
  // Gives the heading and the steps. An empty mode leaves cuDNN off.
  std::string train_with(const std::string& mode, const Words& flags = {}, int ranks = 0) {
    const Outcome outcome =
        run_program("stagecraft-emulated", ranks,
                    command() +
                        Words{"--device", "cuda", "--data", "synthetic", "--microbatch-size", "1",
                              "--microbatches", "2", "--json"} +
                        flags,
                    mode.empty() ? Words{} : Words{"STAGECRAFT_EMULATED_CUDNN=" + mode});
    EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
    summary_ = Json::parse(outcome.out);
    return outcome.err;
  }

  Json cudnn() { return summary_["fast_paths"]["cudnn-attention"]; }
  static Json both(const char* kernel) { return {{"forward", kernel}, {"backward", kernel}}; }

  Json summary_;
};

TEST_F(TrainWithCudnn, TheEmulatorUsesOurTensorCoreKernelsByDefault) {
  const Words head_of_64 = {"--hidden", "64", "--heads", "1"};
  EXPECT_THAT(train_with("", head_of_64), HasSubstr("forward: tensor-core; backward: tensor-core"));
  EXPECT_EQ(summary_["attention"], both("tensor-core"));
  const double loss = summary_["loss"];

  train_with("", head_of_64 + Words{"--enable", "warpgroup-attention"});
  EXPECT_EQ(summary_["attention"], Json({{"forward", "tensor-core"}, {"backward", "warpgroup"}}));
  EXPECT_NEAR(summary_["loss"], loss, 2e-3 * loss);
}

TEST_F(TrainWithCudnn, NamesItAndGivesTheSameLossOnTwoRanks) {
  EXPECT_THAT(train_with("on"), testing::AllOf(HasSubstr("forward: cudnn; backward: cudnn"),
                                               Not(HasSubstr("fell back"))));
  EXPECT_EQ(summary_["attention"], both("cudnn"));
  EXPECT_THAT(cudnn()["fallbacks"], IsEmpty());
  const Json alone = summary_["loss"];
  ASSERT_TRUE(alone.is_number());
  train_with("on", {}, 2);
  EXPECT_EQ(summary_["loss"], alone);
}

TEST_F(TrainWithCudnn, GivesTheReasonForAShapeThatItRefuses) {
  const std::string out = train_with("no-short-plans");
  EXPECT_THAT(out, HasSubstr("forward: plain; backward: plain"));
  EXPECT_EQ(summary_["attention"], both("plain"));
  EXPECT_EQ(cudnn()["enabled"], true);
  const Words reasons = cudnn()["fallbacks"];
  EXPECT_THAT(reasons, ElementsAre(HasSubstr("forward pass of 1 x 8 tokens, cuDNN has no plan"),
                                   HasSubstr("backward pass of 1 x 8 tokens, cuDNN has no plan")));
  for (const std::string& reason : reasons) EXPECT_EQ(count_of(reason, out), 1) << out;
}

TEST_F(TrainWithCudnn, WarnsOfWrongResultsAndTrainsAsWithoutIt) {
  train_with("on", {"--disable", "cudnn-attention"});
  const Json without = summary_["loss"];
  EXPECT_THAT(train_with("wrong"), testing::ContainsRegex("WARNING[^\n]*cudnn-attention"));
  EXPECT_EQ(cudnn()["enabled"], false);
  EXPECT_EQ(summary_["attention"], both("plain"));
  EXPECT_EQ(summary_["loss"], without);
}

}  // namespace
}  // namespace stagecraft::test
