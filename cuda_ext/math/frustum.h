// Whether a splat's bounding sphere may reach into a camera's view.
#pragma once

namespace nc {

// nerfcore/kernels/frustum.py makes these.
struct Frustum {
  float plane[5][5];  // the inward normal, the factor of a splat's scale, and the offset
};

// A sphere is a centre and the log of a scale. One that is not finite counts as visible.
template <class T>
NC_INLINE T frustum_misses(const Frustum& frustum, T x, T y, T z, T log_scale) {
  const T scale = exponential(log_scale), rounding = 1e-5f * (abs(x) + abs(y) + abs(z));
  T misses(0.0f);
  for (const auto& p : frustum.plane) {
    const T inside = p[0] * x + p[1] * y + p[2] * z + (p[3] * scale + p[4]);
    misses = select(inside < -rounding, T(1.0f), misses);
  }
  return misses;
}

NC_INLINE void store_sphere(const float* row, float* spheres, long long count, long long index) {
  const float* log_scale = row + splat::kLogScale;
  for (int i = 0; i < 3; ++i) spheres[i * count + index] = row[splat::kMean + i];
  spheres[3 * count + index] = max(max(log_scale[0], log_scale[1]), log_scale[2]);
}

}  // namespace nc
