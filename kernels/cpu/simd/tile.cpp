#include "kernels/cpu/simd/tile.h"

#include <cstring>

namespace stagecraft::cpu::STAGECRAFT_ISA {
namespace {

// Panels stream from the L2 cache, and are prefetched this far ahead.
constexpr std::int64_t kRowsAhead = 8;

// Fills one whole panel from a factor whose columns are contiguous, four rows at a time.
void transpose_panel(float* to, Factor b, std::int64_t depth) {
  for (std::int64_t row = 0; row < depth; row += 4) {
    for (std::int64_t col = 0; col < kTileCols; col += kLanes) {
      Vec in[4];
      for (int i = 0; i < 4; ++i) in[i] = load_quads(b.from(row, col + i).data, 4 * b.col_stride);
      const Vec even[] = {zip_low(in[0], in[2]), zip_high(in[0], in[2])};
      const Vec odd[] = {zip_low(in[1], in[3]), zip_high(in[1], in[3])};
      for (int i = 0; i < 2; ++i) {
        store(to + (row + 2 * i) * kTileCols + col, zip_low(even[i], odd[i]));
        store(to + (row + 2 * i + 1) * kTileCols + col, zip_high(even[i], odd[i]));
      }
    }
  }
}

void gather_panel(float* to, Factor b, std::int64_t depth, std::int64_t cols) {
  for (std::int64_t row = 0; row < depth; ++row) {
    for (std::int64_t col = 0; col < kTileCols; ++col) {
      to[row * kTileCols + col] = col < cols ? *b.from(row, col).data : 0;
    }
  }
}

template <int kRows>
[[gnu::always_inline]] inline void prefetch_tile(const float* tile, std::int64_t stride) {
  for (int row = 0; row < kRows; ++row) {
    for (int col = 0; col < kTileCols; col += kLineFloats)
      __builtin_prefetch(tile + row * stride + col);
  }
}

template <int kRows>
[[gnu::always_inline]] inline void multiply_tile(Rows c, Factor a, const float* panel,
                                                 std::int64_t depth, Write write) {
  Vec sums[kRows][2] = {};
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < depth; ++k) {
    prefetch_tile<1>(panel + (k + kRowsAhead) * kTileCols, 0);
    const Vec left = load(panel + k * kTileCols);
    const Vec right = load(panel + k * kTileCols + kLanes);
    for (int row = 0; row < kRows; ++row) {
      const Vec factor = splat(*a.from(row, k).data);
      sums[row][0] = fused(factor, left, sums[row][0]);
      sums[row][1] = fused(factor, right, sums[row][1]);
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    for (int half = 0; half < 2; ++half) {
      float* to = c[row] + half * kLanes;
      store(to, write == Write::add ? load(to) + sums[row][half] : sums[row][half]);
    }
  }
}

template <int kRows>
void multiply_strip(const Strip& strip) {
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return multiply_strip<kRows - 1>(strip);
  }
  const auto [c, a, b, rows, cols, depth, write, prefetched] = strip;
  std::int64_t col = 0;
  for (; col + kTileCols <= cols; col += kTileCols) {
    prefetch_tile<kRows>(c[0] + col, c.stride);
    if (prefetched != nullptr) prefetch_tile<kRows>(prefetched + col, c.stride);
    multiply_tile<kRows>(c.from(0, col), a, b.from(0, col).data, depth, write);
  }
  if (col == cols) return;

  float edge[kRows][kTileCols];
  multiply_strip<kRows>({{edge[0], kTileCols}, a, b.from(0, col), kRows, kTileCols, depth});
  for (int row = 0; row < kRows; ++row) {
    if (write == Write::add) {
      add_to(c[row] + col, edge[row], cols - col);
    } else {
      std::memcpy(c[row] + col, edge[row], (cols - col) * sizeof(float));
    }
  }
}

}  // namespace

Panels pack_panels(float* to, Factor b, std::int64_t depth, std::int64_t cols) {
  const std::int64_t whole_cols = cols / kTileCols * kTileCols;
  if (b.col_stride == 1) {
    for (std::int64_t row = 0; row < depth; ++row) {
      for (std::int64_t col = 0; col < whole_cols; col += kTileCols) {
        float* line = to + col * depth + row * kTileCols;
        store(line, load(b.from(row, col).data));
        store(line + kLanes, load(b.from(row, col).data + kLanes));
      }
    }
  } else {
    const std::int64_t whole_rows = depth / 4 * 4;
    for (std::int64_t col = 0; col < whole_cols; col += kTileCols) {
      transpose_panel(to + col * depth, b.from(0, col), whole_rows);
      gather_panel(to + col * depth + whole_rows * kTileCols, b.from(whole_rows, col),
                   depth - whole_rows, kTileCols);
    }
  }
  if (whole_cols < cols) {
    gather_panel(to + whole_cols * depth, b.from(0, whole_cols), depth, cols - whole_cols);
  }
  return {to, depth * kTileCols};
}

void multiply(const Strip& strip) { multiply_strip<kTileRows>(strip); }

}  // namespace stagecraft::cpu::STAGECRAFT_ISA
