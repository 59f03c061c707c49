// The sparse voxel grid. A voxel's row is one cache line and as wide as a warp, so the backward
// pass turns from a point a lane to a column a lane, and adds to a whole row at once.
#include "device.cuh"

namespace nc {

constexpr int kWarps = 4;

// A point's voxels. A missing one has the row -1.
struct Neighbours {
  int row[8];
  float weight[8];
};

NC_INLINE Neighbours neighbours_of(const float* positions, i64 count, i64 point, const int* links,
                                   int side, int rows) {
  float place[3];
  load_column(positions, count, point, place);
  for (float& axis : place) axis = axis * float(side) - 0.5f;
  const Trilinear<float, unsigned> cell(place, float(side - 1));
  Neighbours found;
#pragma unroll
  for (int c = 0; c < 8; ++c) {
    const int row = links[cell.dense_index(c, side)];
    found.row[c] = unsigned(row) < unsigned(rows) ? row : -1;
    found.weight[c] = cell.weight(c);
  }
  return found;
}

NC_KERNEL(128)
voxel_density(const float* positions, i64 count, const int* links, int side, int rows,
              const float* table, float* values) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Neighbours around = neighbours_of(positions, count, i, links, side, rows);
  float sum = 0.0f;
#pragma unroll
  for (int c = 0; c < 8; ++c)
    if (around.row[c] >= 0) sum += around.weight[c] * table[i64(around.row[c]) * kVoxelColumns];
  values[i] = sum;
}

NC_KERNEL(128)
voxel_lookup(const float* positions, i64 count, const int* links, int side, int rows,
             const float* directions, const float4* table, float* values) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Neighbours around = neighbours_of(positions, count, i, links, side, rows);
  float blended[kUsedVoxelColumns] = {}, direction[3], shaded[4];
#pragma unroll
  for (int c = 0; c < 8; ++c) {
    if (around.row[c] < 0) continue;
    float row[kUsedVoxelColumns];
    load_row<kUsedVoxelColumns>(table + i64(around.row[c]) * (kVoxelColumns / 4), row);
#pragma unroll
    for (int k = 0; k < kUsedVoxelColumns; ++k) blended[k] += around.weight[c] * row[k];
  }
  load_column(directions, count, i, direction);
  shade_voxel(blended, direction, shaded);
  for (int k = 0; k < 4; ++k) values[k * count + i] = shaded[k];
}

struct Transposed {
  struct {
    Neighbours around;
    float d_row[kUsedVoxelColumns + 1];  // an odd length spreads the points over the banks
  } points[kWarps][kWarp];
};

NC_KERNEL(128)
voxel_lookup_backward(const float* positions, i64 count, const int* links, int side, int rows,
                      const float* directions, const float* d_values, float* d_table) {
  NC_SHARED(Transposed, transposed);
  auto& points = transposed.points[warp_number()];
  const int lane = lane_number();
  const i64 i = thread_number();
  if (i < count) {
    float direction[3], d_shaded[4];
    load_column(directions, count, i, direction);
    load_column(d_values, count, i, d_shaded);
    points[lane].around = neighbours_of(positions, count, i, links, side, rows);
    shade_voxel_backward(direction, d_shaded, points[lane].d_row);
  }
  __syncwarp();
  if (lane >= kUsedVoxelColumns) return;
  for (int point = 0; point < min(i64(kWarp), count - (i - lane)); ++point) {
    const Neighbours& around = points[point].around;
    const float gradient = points[point].d_row[lane];
    for (int c = 0; c < 8; ++c)
      if (around.row[c] >= 0)
        atomicAdd(d_table + i64(around.row[c]) * kVoxelColumns + lane, around.weight[c] * gradient);
  }
}

}  // namespace nc
