#include "kernels/cuda/attention/slices.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

namespace stagecraft::cuda {
namespace {

// A random shape, with room for the scores of none to more than all of its key heads.
class Slices : public testing::Test {
 protected:
  template <typename Check>
  void for_many_shapes(const Check& check) {
    for (int seed = 0; seed < 2000 && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      std::mt19937 random(seed);
      const auto up_to = [&](std::int64_t most) {
        return std::uniform_int_distribution<std::int64_t>(1, most)(random);
      };
      whole_ = {up_to(9), up_to(12), up_to(8), up_to(20000), 8 * up_to(16), up_to(99), up_to(99)};
      const std::int64_t one = score_bytes(1, 1);
      const std::int64_t scale = seed % 2 == 0 ? 1 : whole_.samples;
      // At a whole number of key heads, or one byte to either side.
      room_ = up_to(scale * whole_.key_heads + 1) * one + up_to(3) - 2;
      slices_ = slices_of(whole_, room_);
      ASSERT_EQ(slices_.empty(), room_ < one);
      if (!slices_.empty()) check();
    }
  }

  std::int64_t score_bytes(std::int64_t samples, std::int64_t key_heads) const {
    return part(samples, key_heads).score_bytes();
  }

  AttentionShape part(std::int64_t samples, std::int64_t key_heads) const {
    AttentionShape shape = whole_;
    shape.samples = samples;
    shape.key_heads = key_heads;
    return shape;
  }

  AttentionShape whole_{};
  std::int64_t room_ = 0;
  std::vector<AttentionSlice> slices_;
};

// Statistics are [sample, head, position], so this also shows that each slice's are dense.
TEST_F(Slices, CoverEachKeyHeadOnceAndInOrder) {
  for_many_shapes([&] {
    std::int64_t next = 0;
    for (const auto& [shape, first_sample, first_key_head] : slices_) {
      EXPECT_EQ(shape, part(shape.samples, shape.key_heads));
      for (std::int64_t sample = 0; sample < shape.samples; ++sample) {
        EXPECT_EQ((first_sample + sample) * whole_.key_heads + first_key_head, next);
        EXPECT_LE(first_key_head + shape.key_heads, whole_.key_heads);
        next += shape.key_heads;
      }
    }
    EXPECT_EQ(next, whole_.samples * whole_.key_heads);
  });
}

TEST_F(Slices, FitAndAreNotEmpty) {
  for_many_shapes([&] {
    for (const AttentionSlice& slice : slices_) {
      EXPECT_GT(slice.shape.score_bytes(), 0);
      EXPECT_LE(slice.shape.score_bytes(), room_);
    }
  });
}

TEST_F(Slices, AreTheFewestThatFitAndThenTheSmallest) {
  for_many_shapes([&] {
    std::set<std::pair<std::int64_t, std::int64_t>> counts_and_bytes;
    for (std::int64_t samples = 1; samples <= whole_.samples; ++samples) {
      for (std::int64_t heads = samples > 1 ? whole_.key_heads : 1; heads <= whole_.key_heads;
           ++heads) {
        if (score_bytes(samples, heads) > room_) continue;
        counts_and_bytes.emplace(
            ceil_div(whole_.samples, samples) * ceil_div(whole_.key_heads, heads),
            score_bytes(samples, heads));
      }
    }
    EXPECT_EQ(std::pair(std::ssize(slices_), slices_.front().shape.score_bytes()),
              *counts_and_bytes.begin());
  });
}

// Each shape costs a plan.
TEST_F(Slices, HaveAtMostTwoShapes) {
  for_many_shapes([&] {
    std::set<AttentionShape> shapes;
    for (const AttentionSlice& slice : slices_) shapes.insert(slice.shape);
    EXPECT_LE(shapes.size(), 2);
  });
}

}  // namespace
}  // namespace stagecraft::cuda
