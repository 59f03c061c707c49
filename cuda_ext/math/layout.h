// The rows that kernels exchange. nerfcore/kernels/layout.py describes them; keep the two alike.
//
// The headers of this folder hold the per-element maths of every back end. They include nothing,
// because NVRTC has no standard headers, and are templated on the number type T: a float on a GPU,
// a SIMD vector on a CPU. Whoever includes them first defines NC_INLINE and, for T: select, min,
// max, abs, sqrt, exp2 and log.
#pragma once

namespace nc {

namespace splat {
enum { kMean = 0, kLogScale = 3, kRotation = 6, kOpacityLogit = 10, kHarmonics = 11 };
constexpr int kGeometry = 12;  // the columns before the harmonics, rounded up to whole vectors of 4

constexpr int coefficients(int degree) { return (degree + 1) * (degree + 1); }
constexpr int columns(int degree) { return kHarmonics + 3 * coefficients(degree); }
constexpr int padded_columns(int degree) { return (columns(degree) + 15) / 16 * 16; }
}  // namespace splat

namespace screen {
enum { kX, kY, kConicXX, kConicXY, kConicYY, kOpacity, kColor };
enum { kDepth = 9, kReachX, kReachY, kColumns };
// In a gradient, these take the place of depth and reach.
enum { kWeight = 9, kAbsX, kAbsY };
}  // namespace screen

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

constexpr int kPlainColor = -1;    // in place of a degree: RGB, and no harmonics
constexpr int kFeatureGroup = 16;  // the most feature channels that one pass blends

constexpr float kLog2E = 1.44269504089f;
constexpr float kMinAlpha = 1.0f / 255.0f;
constexpr float kMaxAlpha = 0.99f;
constexpr float kMinTransmittance = 1e-4f;

}  // namespace nc
