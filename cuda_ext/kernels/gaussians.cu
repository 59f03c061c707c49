// Projection of activated parameters that lie in separate arrays, a splat a thread.
#include "device.cuh"

namespace nc {

template <int Count>
NC_INLINE void copy(const float* from, float* to) {
#pragma unroll
  for (int i = 0; i < Count; ++i) to[i] = from[i];
}

// `colors` is null, or has `color_stride` floats a splat.
template <class Float>
struct Gaussians {
  Float *means, *quats, *scales, *opacities, *colors;
  int color_stride;

  NC_INLINE void load_geometry(i64 i, float* row) const {
    copy<3>(means + 3 * i, row + splat::kMean);
    copy<3>(scales + 3 * i, row + splat::kLogScale);
    copy<4>(quats + 4 * i, row + splat::kRotation);
    row[splat::kOpacityLogit] = opacities[i];
  }

  template <int Values>
  NC_INLINE void load_colors(i64 i, float* row) const {
    if (colors) copy<Values>(colors + i * color_stride, row + splat::kHarmonics);
  }

  template <int Values>
  NC_INLINE void store(const float* row, i64 i) const {
    copy<3>(row + splat::kMean, means + 3 * i);
    copy<3>(row + splat::kLogScale, scales + 3 * i);
    copy<4>(row + splat::kRotation, quats + 4 * i);
    opacities[i] = row[splat::kOpacityLogit];
    if (colors) copy<Values>(row + splat::kHarmonics, colors + i * color_stride);
  }
};

template <int Degree>
NC_INLINE void project_one(const Gaussians<const float>& gaussians, i64 i, const Camera& camera,
                           float4* projected) {
  constexpr int kValues = ViewColor<Degree, float>::kValues;
  float row[splat::kHarmonics + kValues] = {}, out[projected::kColumns];
  gaussians.load_geometry(i, row);
  if (Projection<float, true>(row, camera).write(camera, out)) {
    gaussians.load_colors<kValues>(i, row);
    copy<3>(ViewColor<Degree, float>(row, camera).color, out + projected::kColor);
  } else {
    for (float& column : out) column = 0.0f;
  }
  store_row<projected::kColumns>(out, projected + i * (projected::kColumns / 4));
}

template <int Degree>
NC_INLINE void project_one_backward(const Gaussians<const float>& gaussians, i64 i,
                                    const Camera& camera, const float* d_out,
                                    const Gaussians<float>& gradients) {
  constexpr int kValues = ViewColor<Degree, float>::kValues;
  float row[splat::kHarmonics + kValues] = {}, d_row[splat::kHarmonics + kValues];
  gaussians.load_geometry(i, row);
  Projection<float, true>(row, camera).backward(camera, d_out, d_row);
  gaussians.load_colors<kValues>(i, row);
  ViewColor<Degree, float>(row, camera).backward(row, d_out + projected::kColor, d_row);
  gradients.store<kValues>(d_row, i);
}

NC_KERNEL(128)
project_gaussians(const float* means, const float* quats, const float* scales,
                  const float* opacities, const float* colors, int color_stride, i64 count,
                  int degree, Camera camera, float4* projected) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Gaussians<const float> gaussians{means, quats, scales, opacities, colors, color_stride};
  if (degree == kPlainColor) project_one<kPlainColor>(gaussians, i, camera, projected);
  if (degree == 0) project_one<0>(gaussians, i, camera, projected);
  if (degree == 1) project_one<1>(gaussians, i, camera, projected);
  if (degree == 2) project_one<2>(gaussians, i, camera, projected);
  if (degree == 3) project_one<3>(gaussians, i, camera, projected);
}

// The gradients start as zeros.
NC_KERNEL(128)
project_gaussians_backward(const float* means, const float* quats, const float* scales,
                           const float* opacities, const float* colors, int color_stride, i64 count,
                           int degree, Camera camera, const float4* d_projected, float* d_means,
                           float* d_quats, float* d_scales, float* d_opacities, float* d_colors) {
  const i64 i = thread_number();
  if (i >= count) return;
  float d_out[projected::kColumns];
  load_row<projected::kColumns>(d_projected + i * (projected::kColumns / 4), d_out);
  if (!has_gradient(d_out)) return;
  const Gaussians<const float> gaussians{means, quats, scales, opacities, colors, color_stride};
  const Gaussians<float> out{d_means, d_quats, d_scales, d_opacities, d_colors, color_stride};
  if (degree == kPlainColor) project_one_backward<kPlainColor>(gaussians, i, camera, d_out, out);
  if (degree == 0) project_one_backward<0>(gaussians, i, camera, d_out, out);
  if (degree == 1) project_one_backward<1>(gaussians, i, camera, d_out, out);
  if (degree == 2) project_one_backward<2>(gaussians, i, camera, d_out, out);
  if (degree == 3) project_one_backward<3>(gaussians, i, camera, d_out, out);
}

}  // namespace nc
