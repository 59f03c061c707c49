// Moves between rows in memory (one splat a row) and vectors (one splat a lane).
#pragma once

#include <algorithm>

#include "simd.h"

namespace nc {

// Of a and b, cut into runs of Run lanes: the even (or odd) runs of each, alternating.
template <int Run, bool Odd, size_t... Lane>
NC_INLINE Vec interleave(Vec a, Vec b, std::index_sequence<Lane...>) {
#define NC_SOURCE ((Lane & ~size_t(Run)) + (Odd ? Run : 0) + (Lane & Run ? kLanes : 0))
#if defined(__clang__)
  return __builtin_shufflevector(a.v, b.v, NC_SOURCE...);
#else
  return __builtin_shuffle(a.v, b.v, Ints{NC_SOURCE...});
#endif
#undef NC_SOURCE
}

template <int Run, bool Odd>
NC_INLINE Vec interleave(Vec a, Vec b) {
  return interleave<Run, Odd>(a, b, std::make_index_sequence<kLanes>());
}

template <int Run = 1>
NC_INLINE void transpose(Vec* square) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i & Run) continue;
    const Vec a = square[i], b = square[i + Run];
    square[i] = interleave<Run, false>(a, b);
    square[i + Run] = interleave<Run, true>(a, b);
  }
  if constexpr (2 * Run < kLanes) transpose<2 * Run>(square);
}

// Lane i of the result is the sum of all lanes of values[i], for i < Count <= kLanes.
template <int Count, int Run = 1>
NC_INLINE Vec sum_each(const Vec* values) {
  if constexpr (Run == kLanes) {
    return values[0];
  } else {
    Vec merged[(Count + 1) / 2];
#pragma GCC unroll 8
    for (int i = 0; i < Count; i += 2) {
      const Vec a = values[i], b = values[i + 1 < Count ? i + 1 : i];
      merged[i / 2] = interleave<Run, false>(a, b) + interleave<Run, true>(a, b);
    }
    return sum_each<(Count + 1) / 2, 2 * Run>(merged);
  }
}

template <int Count>
NC_INLINE Vec load_first(const float* from) {
  if constexpr (Count == kLanes) return Vec::load(from);
#if defined(__AVX512F__)
  return Floats(_mm512_maskz_loadu_ps(__mmask16((1u << Count) - 1), from));
#elif defined(__AVX2__)
  return Floats(_mm256_maskload_ps(from, __m256i(lane_numbers() < Count)));
#else
  static_assert(Count == kLanes, "rows hold a multiple of four floats");
#endif
}

template <int Count>
NC_INLINE void store_first(Vec value, float* to) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, __mmask16((1u << Count) - 1), value.v);
#else
  std::memcpy(to, &value.v, Count * sizeof(float));
#endif
}

// Up to kLanes rows, wherever they lie.
template <class Float>
struct Rows {
  Float* row[kLanes];
  int count;

  // Spare lanes repeat the last row, so that they hold valid numbers.
  template <class Index>
  NC_INLINE Rows(Float* base, int64_t stride, int rows, Index index) : count(rows) {
    for (int i = 0; i < kLanes; ++i) row[i] = base + stride * index(std::min(i, rows - 1));
  }

  template <int Columns, int From = 0>
  NC_INLINE void load(Vec* columns) const {
    constexpr int kHere = std::min(kLanes, Columns - From);
    Vec square[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = load_first<kHere>(row[i] + From);
    transpose(square);
#pragma GCC unroll 16
    for (int j = 0; j < kHere; ++j) columns[From + j] = square[j];
    if constexpr (From + kLanes < Columns) load<Columns, From + kLanes>(columns);
  }

  template <int Columns, bool Add = false, int From = 0>
  NC_INLINE void store(const Vec* columns) const {
    constexpr int kHere = std::min(kLanes, Columns - From);
    Vec square[kLanes];
#pragma GCC unroll 16
    for (int j = 0; j < kLanes; ++j) square[j] = j < kHere ? columns[From + j] : Vec(0.0f);
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i >= count) break;
      float* to = row[i] + From;
      store_first<kHere>(Add ? square[i] + load_first<kHere>(to) : square[i], to);
    }
    if constexpr (From + kLanes < Columns) store<Columns, Add, From + kLanes>(columns);
  }
};

// The rows from `first` on, stopping at `end`.
template <class Float>
NC_INLINE Rows<Float> consecutive_rows(Float* base, int64_t stride, int64_t first, int64_t end) {
  return {base, stride, int(std::min<int64_t>(kLanes, end - first)),
          [first](int i) { return first + i; }};
}

}  // namespace nc
