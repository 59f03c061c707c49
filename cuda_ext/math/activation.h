// From a splat's stored numbers to its opacity, scales and rotation.
#pragma once

namespace nc {

template <class T>
NC_INLINE T exponential(T x) {
  return exp2(min(max(x * kLog2E, T(-120.0f)), T(120.0f)));
}

template <class T>
NC_INLINE T sigmoid(T x) {
  return 1.0f / (1.0f + exponential(-x));
}

template <class T>
NC_INLINE T dot3(const T* a, const T* b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

template <int Count, class T>
NC_INLINE T dot(const T* a, const T* b) {
  T sum = dot3(a, b);
  for (int i = 3; i < Count; ++i) sum = sum + a[i] * b[i];
  return sum;
}

// The rotation of a quaternion wxyz of any length. A zero quaternion gives the identity.
template <class T>
struct Rotation {
  T w, x, y, z, inverse_length;
  T matrix[3][3];

  NC_INLINE explicit Rotation(const T* q) {
    inverse_length = 1.0f / sqrt(max(q[0] * q[0] + dot3(q + 1, q + 1), T(1e-24f)));
    w = q[0] * inverse_length;
    x = q[1] * inverse_length;
    y = q[2] * inverse_length;
    z = q[3] * inverse_length;
    matrix[0][0] = 1.0f - 2.0f * (y * y + z * z);
    matrix[0][1] = 2.0f * (x * y - w * z);
    matrix[0][2] = 2.0f * (x * z + w * y);
    matrix[1][0] = 2.0f * (x * y + w * z);
    matrix[1][1] = 1.0f - 2.0f * (x * x + z * z);
    matrix[1][2] = 2.0f * (y * z - w * x);
    matrix[2][0] = 2.0f * (x * z - w * y);
    matrix[2][1] = 2.0f * (y * z + w * x);
    matrix[2][2] = 1.0f - 2.0f * (x * x + y * y);
  }

  NC_INLINE void backward(const T (&g)[3][3], T* d_quaternion) const {
    const T skew_x = g[2][1] - g[1][2], skew_y = g[0][2] - g[2][0], skew_z = g[1][0] - g[0][1];
    const T xy = g[0][1] + g[1][0], xz = g[0][2] + g[2][0], yz = g[1][2] + g[2][1];
    const T dw = x * skew_x + y * skew_y + z * skew_z;
    const T dx = w * skew_x + y * xy + z * xz - 2.0f * x * (g[1][1] + g[2][2]);
    const T dy = w * skew_y + x * xy + z * yz - 2.0f * y * (g[0][0] + g[2][2]);
    const T dz = w * skew_z + x * xz + y * yz - 2.0f * z * (g[0][0] + g[1][1]);
    const T radial = w * dw + x * dx + y * dy + z * dz;
    const T scale = 2.0f * inverse_length;
    d_quaternion[0] = (dw - w * radial) * scale;
    d_quaternion[1] = (dx - x * radial) * scale;
    d_quaternion[2] = (dy - y * radial) * scale;
    d_quaternion[3] = (dz - z * radial) * scale;
  }
};

}  // namespace nc
