// Projection with harmonics, a splat a thread. `stride` is a row's length in float4s.
#include "adam.cuh"
#include "project.cuh"

namespace nc {

template <int Degree>
NC_INLINE void project_one(const float4* source, const Camera& camera, float4* target) {
  float out[projected::kColumns];
  project_row<Degree>(source, camera, out);
  store_row<projected::kColumns>(out, target);
}

NC_INLINE bool load_gradient(const float4* d_projected, i64 i, float* d_out) {
  load_row<projected::kColumns>(d_projected + i * kProjectedStride, d_out);
  return has_gradient(d_out);
}

template <int Degree>
NC_INLINE void project_one_backward(const float4* source, const Camera& camera, const float* d_out,
                                    float4* target) {
  float d_row[kActive<Degree>] = {};
  gradient_of<Degree>(source, camera, d_out, d_row);
  add_to_row<kActive<Degree>>(d_row, target);
}

template <int Degree>
NC_INLINE void update_one(float4* values, const Camera& camera, const float* d_out, bool moves,
                          float4* first, float4* second, const Rates& rates, const AdamStep& step,
                          bool sparse) {
  float d_row[kActive<Degree>] = {};
  if (moves) gradient_of<Degree>(values, camera, d_out, d_row);
  adam_row<kActive<Degree>>(step, sparse, rates, d_row, values, first, second);
}

NC_KERNEL(128)
project(const float4* splats, const i64* indices, i64 count, int stride, int degree, Camera camera,
        float4* projected) {
  const i64 i = thread_number();
  if (i >= count) return;
  const float4* source = splats + (indices ? indices[i] : i) * stride;
  float4* target = projected + i * kProjectedStride;
  if (degree == 0) project_one<0>(source, camera, target);
  if (degree == 1) project_one<1>(source, camera, target);
  if (degree == 2) project_one<2>(source, camera, target);
  if (degree == 3) project_one<3>(source, camera, target);
}

NC_KERNEL(128)
project_backward(const float4* splats, const i64* indices, i64 count, int stride, int degree,
                 Camera camera, const float4* d_projected, float4* d_splats) {
  const i64 i = thread_number();
  if (i >= count) return;
  float d_out[projected::kColumns];
  if (!load_gradient(d_projected, i, d_out)) return;
  const float4* source = splats + (indices ? indices[i] : i) * stride;
  float4* target = d_splats + (indices ? indices[i] : i) * stride;
  if (degree == 0) project_one_backward<0>(source, camera, d_out, target);
  if (degree == 1) project_one_backward<1>(source, camera, d_out, target);
  if (degree == 2) project_one_backward<2>(source, camera, d_out, target);
  if (degree == 3) project_one_backward<3>(source, camera, d_out, target);
}

NC_KERNEL(128)
project_update(float4* splats, const i64* indices, i64 count, int stride, int degree, Camera camera,
               const float4* d_projected, float4* first, float4* second, Rates rates, AdamStep step,
               int sparse, float* spheres, i64 total) {
  const i64 i = thread_number();
  if (i >= count) return;
  float d_out[projected::kColumns];
  const bool moves = load_gradient(d_projected, i, d_out);
  if (sparse && !moves) return;
  const i64 row = indices ? indices[i] : i;
  const i64 moment = row * moment_stride(step, stride);
  float4 *values = splats + row * stride, *m = first + moment, *v = second + moment;
  if (degree == 0) update_one<0>(values, camera, d_out, moves, m, v, rates, step, sparse);
  if (degree == 1) update_one<1>(values, camera, d_out, moves, m, v, rates, step, sparse);
  if (degree == 2) update_one<2>(values, camera, d_out, moves, m, v, rates, step, sparse);
  if (degree == 3) update_one<3>(values, camera, d_out, moves, m, v, rates, step, sparse);
  if (!spheres) return;
  float updated[8];
  load_row<8>(values, updated);
  store_sphere(updated, spheres, total, row);
}

}  // namespace nc
