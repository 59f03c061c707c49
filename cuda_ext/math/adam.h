// Adam on one number.
#pragma once

namespace nc {

struct AdamStep {
  float beta1, beta2, epsilon;
  float first_correction;   // 1 / (1 - beta1^t)
  float second_correction;  // 1 / sqrt(1 - beta2^t)
};

template <class T>
NC_INLINE void adam_update(const AdamStep& step, T rate, T gradient, T& value, T& first,
                           T& second) {
  first = step.beta1 * first + (1.0f - step.beta1) * gradient;
  second = step.beta2 * second + (1.0f - step.beta2) * gradient * gradient;
  value -=
      rate * step.first_correction * first / (sqrt(second) * step.second_correction + step.epsilon);
}

}  // namespace nc
