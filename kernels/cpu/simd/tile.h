#pragma once

#include <cstdint>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/tensor.h"

// The register-blocked core of every matrix product. A tile of the result stays in registers while
// the left factor's elements are broadcast against a packed panel of the right factor. A strip is a
// row of tiles.
namespace stagecraft::cpu::STAGECRAFT_ISA {

inline constexpr std::int64_t kTileRows = kLanes == 16 ? 8 : 6;
inline constexpr std::int64_t kTileCols = 2 * kLanes;

// A right factor [depth, cols], packed as panels of [depth, kTileCols], the last padded with zeros.
struct Panels {
  const float* data;
  std::int64_t stride;  // from one panel to the next

  // `col` must start a panel.
  Panels from(std::int64_t row, std::int64_t col) const {
    return {data + row * kTileCols + col / kTileCols * stride, stride};
  }
};

constexpr std::int64_t panel_floats(std::int64_t depth, std::int64_t cols) {
  return depth * round_up(cols, kTileCols);
}

Panels pack_panels(float* to, Factor b, std::int64_t depth, std::int64_t cols);

// The height of the next strip, given the number of rows left. The last two strips share their rows
// evenly, because a low strip has too few sums in flight to keep the multipliers busy.
constexpr std::int64_t strip_rows(std::int64_t left) {
  if (left >= 2 * kTileRows) return kTileRows;
  return left > kTileRows ? ceil_div(left, 2) : left;
}

// c [rows, cols] = a [rows, depth] b, with at most kTileRows rows.
struct Strip {
  Rows c;
  Factor a;
  Panels b;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t depth;
  Write write = Write::overwrite;
  // Optional: a matrix laid out like c, which is prefetched during the product.
  const float* prefetched = nullptr;
};

void multiply(const Strip& strip);

}  // namespace stagecraft::cpu::STAGECRAFT_ISA
