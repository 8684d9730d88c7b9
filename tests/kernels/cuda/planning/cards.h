#pragma once

#include <array>
#include <cstdint>
#include <ostream>

#include "kernels/cuda/attention/cudnn_graph.h"

namespace stagecraft::test {

// What sets one card apart from another, for cuDNN's heuristics.
struct DescribedCard {
  int sm_version;
  int multiprocessors;
  int shared_kib_per_block;
  int l2_mib;

  cuda::CudnnCard for_cudnn() const;
};

// Modelled on an A100, an H100 and a B200. The figures were not read from real cards.
inline constexpr std::array kCards{DescribedCard{80, 108, 163, 40}, DescribedCard{90, 132, 227, 50},
                                   DescribedCard{100, 148, 227, 126}};

inline std::ostream& operator<<(std::ostream& out, const DescribedCard& card) {
  return out << "sm_" << card.sm_version;
}

}  // namespace stagecraft::test
