// A voxel's row: density, then RGB for each harmonic, then padding.
#pragma once

namespace nc {

constexpr int kVoxelHarmonics = splat::coefficients(kVoxelDegree);
constexpr int kUsedVoxelColumns = 1 + 3 * kVoxelHarmonics;

// `shaded` is density and RGB, before activation.
template <class T>
NC_INLINE void shade_voxel(const T* row, const T* direction, T* shaded) {
  T basis[kVoxelHarmonics];
  harmonic_basis<kVoxelDegree>(direction[0], direction[1], direction[2], basis);
  shaded[0] = row[0];
  for (int c = 0; c < 3; ++c) {
    shaded[1 + c] = T(0.0f);
    for (int k = 0; k < kVoxelHarmonics; ++k) shaded[1 + c] += basis[k] * row[1 + 3 * k + c];
  }
}

template <class T>
NC_INLINE void shade_voxel_backward(const T* direction, const T* d_shaded, T* d_row) {
  T basis[kVoxelHarmonics];
  harmonic_basis<kVoxelDegree>(direction[0], direction[1], direction[2], basis);
  d_row[0] = d_shaded[0];
  for (int k = 0; k < kVoxelHarmonics; ++k)
    for (int c = 0; c < 3; ++c) d_row[1 + 3 * k + c] = basis[k] * d_shaded[1 + c];
}

}  // namespace nc
