// Adam on one number.
#pragma once

namespace nc {

// With shared moments, the numbers from this column on have no momentum, and one second moment,
// which lies here. The moments then have kSharedMomentColumns.
constexpr int kSharedColumn = splat::columns(0), kSharedMomentColumns = splat::padded_columns(0);

struct AdamStep {
  float beta1, beta2, epsilon;
  float first_correction;   // 1 / (1 - beta1^t)
  float second_correction;  // 1 / sqrt(1 - beta2^t)
  float shared_mean;        // 1 / the count of numbers that share a moment, or 0 if none do
};

template <class T>
NC_INLINE void adam_update(const AdamStep& step, T rate, T gradient, T& value, T& first,
                           T& second) {
  first = step.beta1 * first + (1.0f - step.beta1) * gradient;
  second = step.beta2 * second + (1.0f - step.beta2) * gradient * gradient;
  value -=
      rate * step.first_correction * first / (sqrt(second) * step.second_correction + step.epsilon);
}

// Moves a shared second moment on, given the sum of the squared gradients. Returns what they are
// then multiplied by, beside their rates.
NC_INLINE float shared_update(const AdamStep& step, float squares, float& second) {
  second = step.beta2 * second + (1.0f - step.beta2) * step.shared_mean * squares;
  return 1.0f / (sqrt(second) * step.second_correction + step.epsilon);
}

}  // namespace nc
