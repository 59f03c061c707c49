// The sizes of a splat's parameters, and the camera as kernels take it.
//
// The headers of this folder hold the per-element maths of every back end. They include nothing,
// because NVRTC has no standard headers, and are templated on the number type T: a float on a GPU,
// a SIMD vector on a CPU. Whoever includes them first defines NC_INLINE and, for T: select, min,
// max, abs, sqrt, exp2 and log.
#pragma once

namespace nc {

namespace splat {
constexpr int kGeometry = 12;  // the columns before the harmonics, rounded up to whole vectors of 4

constexpr int coefficients(int degree) { return (degree + 1) * (degree + 1); }
constexpr int columns(int degree) { return kHarmonics + 3 * coefficients(degree); }
constexpr int padded_columns(int degree) { return (columns(degree) + kLine - 1) / kLine * kLine; }
}  // namespace splat

struct Camera {
  float rotation[9];  // world to camera, row-major
  float translation[3];
  float center[3];
  float fx, fy, cx, cy;
  float width, height;
  float near;
  float dilation;
  float antialiased;  // 0 or 1
};

constexpr float kLog2E = 1.44269504089f;

}  // namespace nc
