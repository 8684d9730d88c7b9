#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace stagecraft::cpu::STAGECRAFT_ISA {

void run(const Add& op, const Context& context) {
  context.team.split(op.out.size(), kLeastElements, [&](const Share& share) {
    const float* a = floats(op.a) + share.begin;
    const float* b = floats(op.b) + share.begin;
    float* out = floats(op.out) + share.begin;
    for_each_vector(share.end - share.begin, [=](auto at) { at.set(out, at.get(a) + at.get(b)); });
  });
}

void run(const Total& op, const Context& context) {
  context.team.split(1, 1, [&](const Share& /*all*/) {
    double total = 0;
    for (std::int64_t i = 0; i < op.x.size(); ++i) total += floats(op.x)[i];
    *floats(op.out) = static_cast<float>(total);
  });
}

void run(const ColumnSums& op, const Context& context) {
  context.team.split(op.x.cols, least_of_length(op.x.rows), [&](const Share& cols) {
    float* sums = floats(op.sums) + cols.begin;
    std::fill_n(sums, cols.end - cols.begin, 0.F);
    for (std::int64_t row = 0; row < op.x.rows; ++row)
      add_to(sums, row_of(op.x, row) + cols.begin, cols.end - cols.begin);
  });
}

void run(const BlockSquares& op, const Context& context) {
  context.team.split(op.out.size(), least_of_length(kNormBlock), [&](const Share& blocks) {
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      const float* x = floats(op.x) + block * kNormBlock;
      const std::int64_t count = std::min(kNormBlock, op.x.size() - block * kNormBlock);
      floats(op.out)[block] =
          static_cast<float>(sum_along(count, [=](auto at) { return at.get(x) * at.get(x); }));
    }
  });
}

}  // namespace stagecraft::cpu::STAGECRAFT_ISA
