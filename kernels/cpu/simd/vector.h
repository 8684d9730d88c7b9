#pragma once

#include <cstdint>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

// Vec is the widest vector of the instruction set being compiled. The compiler supplies its
// arithmetic and comparisons, and is told never to fuse them, so that an element gets the same bits
// in a loop's unrolled body as in its tail.
namespace stagecraft::cpu::STAGECRAFT_ISA {

#if defined(__AVX512F__)
inline constexpr std::int64_t kLanes = 16;
#elif defined(__AVX2__)
inline constexpr std::int64_t kLanes = 8;
#else
inline constexpr std::int64_t kLanes = 4;
#endif

using Vec [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using IntVec [[gnu::vector_size(kLanes * sizeof(float))]] = std::int32_t;
using Quad [[gnu::vector_size(4 * sizeof(float))]] = float;

template <typename Vector = Vec>
Vector load(const float* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void store(float* to, Vec value) { std::memcpy(to, &value, sizeof value); }

// fused(a, b, c) is a b + c, rounded once where the processor can.
// zip_low and zip_high interleave the first or the last halves of each group of four lanes.
// load_quads fills group g with the four floats at from + g stride.
#if defined(__AVX512F__)

// The forms with a mask of all lanes make the same instructions, but no false warning from GCC 12.
inline Vec fused(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec square_root(Vec x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
inline Vec zip_low(Vec a, Vec b) { return _mm512_maskz_unpacklo_ps(0xffff, a, b); }
inline Vec zip_high(Vec a, Vec b) { return _mm512_maskz_unpackhi_ps(0xffff, a, b); }
inline Vec load_quads(const float* from, std::int64_t stride) {
  Vec quads = _mm512_castps128_ps512(load<Quad>(from));
  quads = _mm512_insertf32x4(quads, load<Quad>(from + stride), 1);
  quads = _mm512_insertf32x4(quads, load<Quad>(from + 2 * stride), 2);
  return _mm512_insertf32x4(quads, load<Quad>(from + 3 * stride), 3);
}

#elif defined(__AVX2__)

inline Vec fused(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec square_root(Vec x) { return _mm256_sqrt_ps(x); }
inline Vec zip_low(Vec a, Vec b) { return _mm256_unpacklo_ps(a, b); }
inline Vec zip_high(Vec a, Vec b) { return _mm256_unpackhi_ps(a, b); }
inline Vec load_quads(const float* from, std::int64_t stride) {
  return _mm256_set_m128(load<Quad>(from + stride), load<Quad>(from));
}

#else

inline Vec fused(Vec a, Vec b, Vec c) {
#ifdef __FP_FAST_FMAF
  for (int lane = 0; lane < kLanes; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
#else
  return a * b + c;
#endif
}
inline Vec square_root(Vec x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}
inline Vec zip_low(Vec a, Vec b) { return Vec{a[0], b[0], a[1], b[1]}; }
inline Vec zip_high(Vec a, Vec b) { return Vec{a[2], b[2], a[3], b[3]}; }
inline Vec load_quads(const float* from, std::int64_t /*stride*/) { return load(from); }

#endif

inline Vec splat(float value) { return value - Vec{}; }
inline Vec larger(Vec a, Vec b) { return a > b ? a : b; }

// Returns the lane numbers: 0, 1, 2 and so on.
inline IntVec lane_numbers() {
  IntVec numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Combines the lanes pairwise, in a fixed order.
template <typename Combine>
float fold(Vec x, Combine combine) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &x, sizeof x);
  for (int count = kLanes / 8; count > 0; count /= 2) {
    for (int i = 0; i < count; ++i) quads[i] = combine(quads[i], quads[i + count]);
  }
  return combine(combine(quads[0][0], quads[0][2]), combine(quads[0][1], quads[0][3]));
}

inline float sum_of(Vec x) {
  return fold(x, [](auto a, auto b) { return a + b; });
}

inline float largest_of(Vec x) {
  return fold(x, [](auto a, auto b) { return a > b ? a : b; });
}

// A place in a row, at which a whole vector fits.
struct Whole {
  std::int64_t offset;

  Vec get(const float* row) const { return load(row + offset); }
  void set(float* row, Vec value) const { store(row + offset, value); }
  Vec inside(Vec value, float /*outside*/ = 0) const { return value; }
};

// The end of a row, where only `count` lanes fit. The others read as zero.
struct Tail {
  std::int64_t offset;
  std::int32_t count;

  Vec get(const float* row) const {
    Vec value{};
    std::memcpy(&value, row + offset, count * sizeof(float));
    return value;
  }
  void set(float* row, Vec value) const {
    std::memcpy(row + offset, &value, count * sizeof(float));
  }
  // Replaces the lanes that lie past the end.
  Vec inside(Vec value, float outside = 0) const {
    return lane_numbers() < count ? value : splat(outside);
  }
};

// Calls `body` with each place in a row of `count` elements, so that one generic lambda serves for
// the whole vectors and the tail.
template <typename Body>
[[gnu::always_inline]] inline void for_each_vector(std::int64_t count, const Body& body) {
  std::int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(Whole{offset});
  if (offset < count) body(Tail{offset, static_cast<std::int32_t>(count - offset)});
}

// The sum of the vectors that `term` gives along a row. Short runs are summed in fp32, and the runs
// in float64, so that the error does not grow with the length.
template <typename Term>
[[gnu::always_inline]] inline double sum_along(std::int64_t count, const Term& term) {
  constexpr std::int64_t kRun = 64 * kLanes;
  double total = 0;
  for (std::int64_t first = 0; first < count; first += kRun) {
    Vec sums{};
    for_each_vector(count - first < kRun ? count - first : kRun, [&](auto at) {
      at.offset += first;
      sums += at.inside(term(at));
    });
    total += sum_of(sums);
  }
  return total;
}

inline void add_to(float* sums, const float* row, std::int64_t count) {
  for_each_vector(count, [=](auto at) { at.set(sums, at.get(sums) + at.get(row)); });
}

}  // namespace stagecraft::cpu::STAGECRAFT_ISA
