// From a network's output to a density, as density_from in nerfcore/methods/field/base.py.
#pragma once

#include "device.cuh"

namespace nc {

constexpr float kLogDensityShift = -1.0f, kLargestLogDensity = 15.0f;

// A NaN must reach the loss, where it is noticed, and min would clamp it away.
NC_INLINE float density_from(float output) {
  const float density = exponential(min(output + kLogDensityShift, kLargestLogDensity));
  return output == output ? density : output;
}

}  // namespace nc
