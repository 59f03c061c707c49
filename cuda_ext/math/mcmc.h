// The per-step parts of MCMC densification: the opacity and scale penalties, and the noise.
#pragma once

namespace nc {

// Adds the gradient of opacity_weight * opacity + scale_weight * (the sum of the scales).
template <class T>
NC_INLINE void add_shrink_gradient(const T* row, float opacity_weight, float scale_weight,
                                   T* d_row) {
  const T opacity = sigmoid(row[splat::kOpacityLogit]);
  d_row[splat::kOpacityLogit] += opacity_weight * opacity * (1.0f - opacity);
  for (int i = splat::kLogScale; i < splat::kLogScale + 3; ++i)
    d_row[i] += scale_weight * exponential(row[i]);
}

// Moves a nearly transparent splat by strength * covariance * noise.
template <class T>
NC_INLINE void perturb_mean(T* row, const T* noise, float strength) {
  const T gate = strength * sigmoid(-100.0f * (sigmoid(row[splat::kOpacityLogit]) - 0.005f));
  const Rotation<T> rotation(row + splat::kRotation);
  const auto& r = rotation.matrix;
  T local[3];
  for (int j = 0; j < 3; ++j)
    local[j] = exponential(2.0f * row[splat::kLogScale + j]) *
               (r[0][j] * noise[0] + r[1][j] * noise[1] + r[2][j] * noise[2]);
  for (int i = 0; i < 3; ++i) row[splat::kMean + i] += gate * dot3(r[i], local);
}

}  // namespace nc
