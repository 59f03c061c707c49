// Projecting one splat, and its gradient. Rows are whole cache lines, and a splat outside the view
// reads only its first.
#pragma once

#include "device.cuh"

namespace nc {

constexpr int kProjectedStride = projected::kColumns / 4;

template <int Degree>
constexpr int kActive = (splat::columns(Degree) + 3) / 4 * 4;

template <int Degree>
NC_INLINE void project_row(const float4* source, const Camera& camera, float* out) {
  float row[kActive<Degree>];
  load_row<splat::kGeometry>(source, row);
  if (Projection<float>(row, camera).write(camera, out)) {
    load_row<kActive<Degree>, splat::kGeometry>(source, row);
    const ViewColor<Degree, float> view(row, camera);
    for (int c = 0; c < 3; ++c) out[projected::kColor + c] = view.color[c];
  } else {
    for (int c = 0; c < projected::kColumns; ++c) out[c] = 0.0f;
  }
}

template <int Degree>
NC_INLINE void gradient_of(const float4* source, const Camera& camera, const float* d_out,
                           float* d_row) {
  float row[kActive<Degree>];
  load_row<splat::kGeometry>(source, row);
  Projection<float>(row, camera).backward(camera, d_out, d_row);
  load_row<kActive<Degree>, splat::kGeometry>(source, row);
  ViewColor<Degree, float>(row, camera).backward(row, d_out + projected::kColor, d_row);
}

NC_INLINE int moment_stride(const AdamStep& step, int stride) {
  return step.shared_mean != 0.0f ? kSharedMomentColumns / 4 : stride;
}

}  // namespace nc
