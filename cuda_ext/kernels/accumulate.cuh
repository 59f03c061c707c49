// DISTWAR (Durvasula et al., 2023): lanes that add to the same gradient sum in registers first.
//
// A group of fewer than `threshold` lanes goes straight to the atomic units instead, so that those
// and the warps share the work.
#pragma once

#include "device.cuh"

namespace nc {

template <int Vector, int N, class Address>
NC_INLINE void add_each(unsigned key, const float (&values)[N], const Address& address) {
  static_assert(N % Vector == 0, "the values are whole vectors");
#pragma unroll
  for (int i = 0; i < N; i += Vector) {
    if constexpr (Vector == 1)
      atomicAdd(address(key, i), values[i]);
    else
      add_vector<Vector>(address(key, i), values + i);
  }
}

// The group's lowest lane pulls in each other's values in turn. Only the group calls this.
template <int Vector, int N, class Address>
NC_INLINE void add_serialized(unsigned group, unsigned key, float (&values)[N],
                              const Address& address) {
  const bool leads = lane_number() == lowest_lane(group);
  for (unsigned others = group & (group - 1); others; others &= others - 1) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float theirs = __shfl_sync(group, values[i], lowest_lane(others));
      if (leads) values[i] += theirs;
    }
  }
  if (leads) add_each<Vector>(key, values, address);
}

// At each stage a lane keeps half of its values and trades the other half, so 12 sums cost 13
// shuffles and not 60. It ends with the sum of number `first`, if `count` is still positive.
template <int N, int Offset>
NC_INLINE void butterfly(float* values, int& first, int& count) {
  constexpr int kKept = (N + 1) / 2;
  const bool upper = lane_number() & Offset;
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
    const float low = values[i], high = i + kKept < N ? values[i + kKept] : 0.0f;
    values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, Offset);
  }
  first += upper ? kKept : 0;
  count = upper ? count - kKept : min(count, kKept);
  if constexpr (Offset > 1) butterfly<kKept, Offset / 2>(values, first, count);
}

// The whole warp calls this. Lanes outside the group carry zeros.
template <int N, class Address>
NC_INLINE void add_butterfly(unsigned group, unsigned key, const float (&values)[N],
                             const Address& address) {
  static_assert(N <= kWarp, "each sum needs a lane");
  float sums[N];
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = group >> lane_number() & 1 ? values[i] : 0.0f;
  int first = 0, count = N;
  butterfly<N, kWarp / 2>(sums, first, count);
  if (count > 0) atomicAdd(address(key, first), sums[0]);
}

// Adds values[i] to *address(key, i) for the lanes in `adding`. The whole warp calls this.
// `OneKey` promises that all lanes have the same key. The values may be overwritten.
// `Vector` promises that the addresses come in aligned vectors of that size. A butterfly has no use
// for them: its lanes add all the sums in one instruction as it is.
template <int Variant, bool OneKey, int Vector = 1, int N, class Address>
NC_INLINE void accumulate(unsigned adding, unsigned key, float (&values)[N], int threshold,
                          const Address& address) {
  const bool adds = adding >> lane_number() & 1;
  if constexpr (Variant == kAtomic) {
    if (adds) add_each<Vector>(key, values, address);
  } else {
    unsigned group = adding;
    if (!OneKey && adds) group = __match_any_sync(adding, key);
    const bool reduces = __popc(group) >= threshold;
    if (adds && !reduces) add_each<Vector>(key, values, address);

    if constexpr (Variant == kSerialized) {
      if (adds && reduces) add_serialized<Vector>(group, key, values, address);
    } else if constexpr (OneKey) {
      if (adding && reduces) add_butterfly(group, key, values, address);
    } else {
      for (unsigned left = __ballot_sync(kAllLanes, adds && reduces); left;) {
        const unsigned next = __shfl_sync(kAllLanes, group, lowest_lane(left));
        add_butterfly(next, __shfl_sync(kAllLanes, key, lowest_lane(left)), values, address);
        left &= ~next;
      }
    }
  }
}

}  // namespace nc
