// Volume rendering, one sample at a time.
#pragma once

namespace nc {

// 1 - exp(-thickness), by its series where the subtraction would cancel.
template <class T>
NC_INLINE T absorbed(T thickness) {
  const T series =
      thickness * (1.0f - thickness * (0.5f - thickness * (1.0f / 6 - thickness * (1.0f / 24))));
  const T alpha = select(thickness < 0.05f, series, 1.0f - exponential(-thickness));
  // A NaN must reach the loss, where it is noticed, and exponential would clamp it away.
  return select(thickness == thickness, alpha, thickness);
}

// What a sample adds to its ray's distortion, given the sums of weight and weight * middle over the
// samples in front of it.
template <class T>
NC_INLINE T distortion_term(T weight, T middle, T length, T weight_before, T moment_before) {
  return weight * (2.0f * (middle * weight_before - moment_before) + weight * length * (1.0f / 3));
}

// The derivative of the distortion with respect to a sample's weight. The last two arguments are
// the sums in front of it less those behind it.
template <class T>
NC_INLINE T distortion_gradient(T weight, T middle, T length, T weight_balance, T moment_balance) {
  return 2.0f * (middle * weight_balance - moment_balance) + weight * length * (2.0f / 3);
}

// Where an interval's cumulative weight, which goes from `low` to `high`, reaches `target`.
template <class T>
NC_INLINE T place_in_interval(T from, T to, T low, T high, T target) {
  return min(from + max((target - low) / (high - low), T(0.0f)) * (to - from), to);
}

}  // namespace nc
