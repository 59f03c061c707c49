// The numbers that C++, CUDA and Python must agree on. nerfcore/kernels/constants.py reads this
// file, so write one constant a line, as a literal or a ratio of two.
#pragma once

namespace nc {

// The columns of a splat's parameters. nerfcore/kernels/layout.py describes them.
namespace splat {
constexpr int kMean = 0;
constexpr int kLogScale = 3;
constexpr int kRotation = 6;
constexpr int kOpacityLogit = 10;
constexpr int kHarmonics = 11;
constexpr int kLine = 16;  // floats in a cache line, to a multiple of which a row is padded
}  // namespace splat

// The columns of a projected splat.
namespace projected {
constexpr int kX = 0;
constexpr int kY = 1;
constexpr int kConicXX = 2;
constexpr int kConicXY = 3;
constexpr int kConicYY = 4;
constexpr int kOpacity = 5;
constexpr int kColor = 6;
constexpr int kDepth = 9;
constexpr int kRadiusX = 10;
constexpr int kRadiusY = 11;
constexpr int kColumns = 12;
// In a gradient, these take the place of the depth and the radii.
constexpr int kWeight = 9;
constexpr int kAbsX = 10;
constexpr int kAbsY = 11;
}  // namespace projected

// The columns of a ray's sums.
namespace ray {
constexpr int kColor = 0;
constexpr int kOpacity = 3;
constexpr int kDepth = 4;
constexpr int kDistortion = 5;
constexpr int kColumns = 6;
}  // namespace ray

// Projection.
constexpr int kMaxDegree = 3;
constexpr int kPlainColor = -1;  // in place of a degree: RGB, and no harmonics
constexpr float kConstantHarmonic = 0.28209479177387814f;
constexpr float kJacobianLimit = 1.3f;    // half-widths of the image, past which it is clamped
constexpr float kLeastAreaShare = 1e-6f;  // which already makes any splat too faint to render
constexpr float kFootprintSlack = 0.01f;  // so that rounding cuts off no pixel that would blend

// Blending.
constexpr float kMinAlpha = 1.0f / 255.0f;
constexpr float kLog2MinAlpha = -7.99435343686f;
constexpr float kMaxAlpha = 0.99f;
constexpr float kLog2MaxAlpha = -0.01449956970f;
constexpr float kMinTransmittance = 1e-4f;
constexpr int kFeatureGroup = 16;  // the most feature channels that one pass blends

// Surfaces.
constexpr float kMedianTransmittance = 0.5f;
constexpr float kFarBehind = 2.0f / 3.0f;     // of a surface's inverse depth
constexpr float kLeastPlaneProduct = 1e-30f;  // for a splat at the camera's centre

constexpr int kMaskBits = 32;  // splats in a word of the masks of pieces

constexpr int kSsimRadius = 5;
constexpr int kVoxelColumns = 32;
constexpr int kVoxelDegree = 2;
constexpr int kMaxVoxelSide = 1024;

// The sizes of the GPU's kernels.
namespace gpu {
constexpr int kWarp = 32;
constexpr int kTile = 16;        // pixels a side, for the blend and the loss
constexpr int kNarrowGroup = 4;  // up to so many feature channels have kernels of their own
constexpr int kMaxRates = 64;    // of Adam, one for each column
constexpr int kMaxLevels = 64;   // of a hash grid
}  // namespace gpu

// The ways in which the GPU accumulates gradients. Only the blend has the last.
namespace variant {
constexpr int kAtomic = 0;
constexpr int kSerialized = 1;
constexpr int kButterfly = 2;
constexpr int kBucketed = 3;
}  // namespace variant

}  // namespace nc
