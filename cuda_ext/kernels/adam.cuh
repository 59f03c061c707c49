// Adam on gradients that a thread holds in its registers.
#pragma once

#include "device.cuh"

namespace nc {

struct Rates {
  float of_column[kMaxRates];
};

// On the first Count numbers of a float4.
template <int Count>
NC_INLINE void adam_quad(const AdamStep& step, bool sparse, const float* rates, const float* grad,
                         float* value, float4* first, float4* second) {
  float m[4], v[4];
  load_row<4>(first, m), load_row<4>(second, v);
#pragma unroll
  for (int i = 0; i < Count; ++i)
    if (!sparse || grad[i] != 0.0f) adam_update(step, rates[i], grad[i], value[i], m[i], v[i]);
  store_row<4>(m, first), store_row<4>(v, second);
}

// On a splat. The pointers are at its row.
template <int Columns>
NC_INLINE void adam_row(const AdamStep& step, bool sparse, const Rates& rates, const float* grad,
                        float4* values, float4* first, float4* second) {
  constexpr int kMixed = kSharedColumn / 4 * 4;  // the float4 in which the shared columns start
  const bool shares = step.shared_mean != 0.0f;
  float factor = 0.0f;
  if (shares) {
    float squares = 0.0f, v[4];
#pragma unroll
    for (int i = kSharedColumn; i < Columns; ++i) squares += grad[i] * grad[i];
    load_row<4>(second + kMixed / 4, v);
    if (!sparse || squares != 0.0f)
      factor = shared_update(step, squares, v[kSharedColumn - kMixed]);
    store_row<4>(v, second + kMixed / 4);
  }
#pragma unroll
  for (int at = 0; at < Columns; at += 4) {
    const float* rate = rates.of_column + at;
    float value[4];
    load_row<4>(values + at / 4, value);
    if (!shares || at < kMixed) {
      adam_quad<4>(step, sparse, rate, grad + at, value, first + at / 4, second + at / 4);
    } else {
      if (at == kMixed)
        adam_quad<kSharedColumn - kMixed>(step, sparse, rate, grad + at, value, first + at / 4,
                                          second + at / 4);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (at + i >= kSharedColumn) value[i] -= factor * rate[i] * grad[at + i];
    }
    store_row<4>(value, values + at / 4);
  }
}

}  // namespace nc
