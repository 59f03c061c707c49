// Uniform draws, for the kernels that choose rays and cells.
#pragma once

#include "device.cuh"

namespace nc {

// In [0, 1).
NC_INLINE float uniform(unsigned key, unsigned counter) {
  return float(random_bits(key, counter)) * (1.0f / (1 << 23));
}

// In [0, count), from 64 bits: a pool has more pixels than random_bits has values.
NC_INLINE i64 uniform_below(i64 count, unsigned high_key, unsigned low_key, unsigned counter) {
  using u64 = unsigned long long;
  const unsigned mixed = scramble(counter);
  const u64 bits = u64(scramble(mixed ^ high_key)) << 32 | scramble(mixed ^ low_key);
  return i64(bits % u64(count));
}

}  // namespace nc
