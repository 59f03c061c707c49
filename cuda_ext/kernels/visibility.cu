// Which splats a view may see, and the statistics for densification.
#include "device.cuh"

namespace nc {

NC_KERNEL(256)
bounding_spheres(const float4* splats, const i64* indices, i64 count, int stride, float* spheres,
                 i64 total) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 index = indices ? indices[i] : i;
  float row[8];
  load_row<8>(splats + index * stride, row);
  store_sphere(row, spheres, total, index);
}

NC_KERNEL(256) cull(const float* spheres, i64 count, Frustum frustum, u8* seen) {
  const i64 i = thread_number();
  if (i >= count) return;
  float sphere[4];
  load_column(spheres, count, i, sphere);
  if (frustum_misses(frustum, sphere[0], sphere[1], sphere[2], sphere[3]) == 0.0f) seen[i] = 1;
}

NC_KERNEL(256)
tally_view(const float* projected, const float* d_projected, const i64* indices, i64 count,
           int column, float x_factor, float y_factor, float weight_factor, float* gradient,
           float* views, float* weight) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 index = indices ? indices[i] : i;
  const float* d_row = d_projected + i * projected::kColumns;
  const float x = d_row[column] * x_factor, y = d_row[column + 1] * y_factor;
  gradient[index] += sqrt(x * x + y * y);
  views[index] += projected[i * projected::kColumns + projected::kOpacity] > 0.0f;
  weight[index] += d_row[projected::kWeight] * weight_factor;
}

}  // namespace nc
