// A splat's colour from real spherical harmonics, in the order and signs of the standard PLY.
#pragma once

namespace nc {

namespace sh {
constexpr float k0 = kConstantHarmonic, k1 = 0.48860251190f;
constexpr float k2a = 1.09254843059f, k2b = 0.31539156525f, k2c = 0.54627421530f;
constexpr float k3a = 0.59004358993f, k3b = 2.89061144264f, k3c = 0.45704579946f;
constexpr float k3d = 0.37317633259f, k3e = 1.44530572132f;
}  // namespace sh

template <int Degree, class T>
NC_INLINE void harmonic_basis(T x, T y, T z, T* basis) {
  using namespace sh;
  basis[0] = T(k0);
  if constexpr (Degree >= 1) {
    basis[1] = -k1 * y;
    basis[2] = k1 * z;
    basis[3] = -k1 * x;
  }
  if constexpr (Degree >= 2) {
    const T xx = x * x, yy = y * y, zz = z * z;
    basis[4] = k2a * x * y;
    basis[5] = -k2a * y * z;
    basis[6] = k2b * (2.0f * zz - xx - yy);
    basis[7] = -k2a * x * z;
    basis[8] = k2c * (xx - yy);
    if constexpr (Degree >= 3) {
      basis[9] = -k3a * y * (3.0f * xx - yy);
      basis[10] = k3b * x * y * z;
      basis[11] = -k3c * y * (4.0f * zz - xx - yy);
      basis[12] = k3d * z * (2.0f * zz - 3.0f * (xx + yy));
      basis[13] = -k3c * x * (4.0f * zz - xx - yy);
      basis[14] = k3e * z * (xx - yy);
      basis[15] = -k3a * x * (xx - 3.0f * yy);
    }
  }
}

// d = the gradient of sum(g[k] * basis[k]) with respect to (x, y, z). Degree is at least 1.
template <int Degree, class T>
NC_INLINE void harmonic_basis_backward(T x, T y, T z, const T* g, T* d) {
  using namespace sh;
  d[0] = -k1 * g[3];
  d[1] = -k1 * g[1];
  d[2] = k1 * g[2];
  if constexpr (Degree >= 2) {
    d[0] += k2a * (y * g[4] - z * g[7]) + 2.0f * x * (k2c * g[8] - k2b * g[6]);
    d[1] += k2a * (x * g[4] - z * g[5]) - 2.0f * y * (k2c * g[8] + k2b * g[6]);
    d[2] += 4.0f * k2b * z * g[6] - k2a * (y * g[5] + x * g[7]);
  }
  if constexpr (Degree >= 3) {
    const T xx = x * x, yy = y * y, zz = z * z, xy = x * y, xz = x * z, yz = y * z;
    d[0] += -k3a * (6.0f * xy * g[9] + 3.0f * (xx - yy) * g[15]) + k3b * yz * g[10] +
            k3c * (2.0f * xy * g[11] - (4.0f * zz - 3.0f * xx - yy) * g[13]) +
            xz * (2.0f * k3e * g[14] - 6.0f * k3d * g[12]);
    d[1] += k3a * (6.0f * xy * g[15] - 3.0f * (xx - yy) * g[9]) + k3b * xz * g[10] +
            k3c * (2.0f * xy * g[13] - (4.0f * zz - xx - 3.0f * yy) * g[11]) -
            yz * (2.0f * k3e * g[14] + 6.0f * k3d * g[12]);
    d[2] += k3b * xy * g[10] - 8.0f * k3c * (yz * g[11] + xz * g[13]) +
            k3d * (6.0f * zz - 3.0f * (xx + yy)) * g[12] + k3e * (xx - yy) * g[14];
  }
}

template <int Degree, class T>
struct ViewColor {
  static constexpr int kCount = splat::coefficients(Degree), kValues = 3 * kCount;
  T direction[3], inverse_distance;
  T basis[kCount];
  T color[3];

  NC_INLINE ViewColor(const T* row, const Camera& camera) {
    for (int i = 0; i < 3; ++i) direction[i] = row[splat::kMean + i] - camera.center[i];
    inverse_distance = 1.0f / sqrt(max(dot3(direction, direction), T(1e-24f)));
    for (int i = 0; i < 3; ++i) direction[i] = direction[i] * inverse_distance;
    harmonic_basis<Degree>(direction[0], direction[1], direction[2], basis);
    for (int c = 0; c < 3; ++c) {
      T sum(0.5f);
      for (int k = 0; k < kCount; ++k) sum += basis[k] * row[splat::kHarmonics + 3 * k + c];
      // Unlike max, this lets a NaN through to the loss, where it is noticed.
      color[c] = select(sum < 0.0f, T(0.0f), sum);
    }
  }

  // Sets the gradient of the harmonics, and adds to that of the mean.
  NC_INLINE void backward(const T* row, const T* d_color, T* d_row) const {
    T d_sum[3];
    for (int c = 0; c < 3; ++c) d_sum[c] = select(color[c] > 0.0f, d_color[c], T(0.0f));
    for (int k = 0; k < kCount; ++k)
      for (int c = 0; c < 3; ++c) d_row[splat::kHarmonics + 3 * k + c] = basis[k] * d_sum[c];
    if constexpr (Degree >= 1) {
      T d_basis[kCount], d_direction[3];
      for (int k = 1; k < kCount; ++k) d_basis[k] = dot3(row + splat::kHarmonics + 3 * k, d_sum);
      harmonic_basis_backward<Degree>(direction[0], direction[1], direction[2], d_basis,
                                      d_direction);
      const T radial = dot3(direction, d_direction);
      for (int i = 0; i < 3; ++i)
        d_row[splat::kMean + i] += (d_direction[i] - direction[i] * radial) * inverse_distance;
    }
  }
};

// With this degree, a row has a colour in place of harmonics, which is used as it is.
template <class T>
struct ViewColor<kPlainColor, T> {
  static constexpr int kValues = 3;
  T color[3];

  NC_INLINE ViewColor(const T* row, const Camera&) {
    for (int c = 0; c < 3; ++c) color[c] = row[splat::kHarmonics + c];
  }

  NC_INLINE void backward(const T*, const T* d_color, T* d_row) const {
    for (int c = 0; c < 3; ++c) d_row[splat::kHarmonics + c] = d_color[c];
  }
};

}  // namespace nc
