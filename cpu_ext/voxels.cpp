// The sparse voxel grid. A voxel's row is blended in vectors, and then transposed so that the
// harmonics are evaluated one point a lane.
#include "buffer.h"
#include "fields.h"
#include "threads.h"
#include "transpose.h"

namespace nc {
namespace {

constexpr int kPointsPerTask = 1024;

// A point's voxels. A missing one has the weight zero and the row zero.
struct Neighbours {
  int32_t row[8];
  float weight[8];
};

NC_INLINE int find_neighbours(Points points, Voxels voxels, int64_t first, Neighbours* found) {
  const int count = int(std::min<int64_t>(kLanes, points.count - first));
  Vec place[3];
  for (int i = 0; i < 3; ++i)
    place[i] =
        load_some(points.positions + i * points.count + first, count) * float(voxels.side) - 0.5f;
  const Trilinear<Vec, Bits> cell(place, float(voxels.side - 1));
  for (int c = 0; c < 8; ++c) {
    const Bits index = cell.dense_index(c, voxels.side);
    const Vec weight = cell.weight(c);
    for (int lane = 0; lane < count; ++lane) {
      const int32_t row = voxels.links[index[lane]];
      const int present = uint64_t(row) < uint64_t(voxels.rows);
      found[lane].row[c] = row * present;
      found[lane].weight[c] = weight.v[lane] * float(present);
    }
  }
  return count;
}

template <int Rows>
NC_INLINE void load_columns(const float* from, int64_t points, int64_t first, Vec (&to)[Rows]) {
  for (int i = 0; i < Rows; ++i) to[i] = load_some(from + i * points + first, points - first);
}

}  // namespace

void voxel_lookup(Points points, const float* directions, Voxels voxels, const float* table,
                  float* values) {
  run_ranges(points.count, kPointsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      Neighbours around[kLanes];
      const int count = find_neighbours(points, voxels, first, around);
      const auto source = [&](int lane, int c) {
        return table + int64_t(around[lane].row[c]) * kVoxelColumns;
      };
      if (!directions) {
        for (int lane = 0; lane < count; ++lane) {
          float sum = 0;
          for (int c = 0; c < 8; ++c) sum += around[lane].weight[c] * *source(lane, c);
          values[first + lane] = sum;
        }
        continue;
      }
      alignas(64) float blended[kLanes * kVoxelColumns];
      for (int lane = 0; lane < count; ++lane)
        for (int column = 0; column < kVoxelColumns; column += kLanes) {
          Vec sum = 0.0f;
          for (int c = 0; c < 8; ++c)
            sum += around[lane].weight[c] * Vec::load(source(lane, c) + column);
          sum.store(blended + lane * kVoxelColumns + column);
        }
      Vec row[kVoxelColumns], direction[3], shaded[4];
      consecutive_rows(blended, kVoxelColumns, 0, count).load<kVoxelColumns>(row);
      load_columns(directions, points.count, first, direction);
      shade_voxel(row, direction, shaded);
      for (int i = 0; i < 4; ++i) store_some(shaded[i], values + i * points.count + first, count);
    }
  });
}

void voxel_lookup_backward(Points points, const float* directions, Voxels voxels,
                           const float* d_values, float* d_table) {
  static thread_local Buffer<Neighbours> neighbours;
  static thread_local Buffer<float> gradients;
  Neighbours* const around = neighbours.reserve(points.count);
  float* const d_rows = gradients.reserve(points.count * kVoxelColumns);
  run_ranges(points.count, kPointsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      find_neighbours(points, voxels, first, around + first);
      Vec d_row[kVoxelColumns] = {}, direction[3], d_shaded[4];
      load_columns(directions, points.count, first, direction);
      load_columns(d_values, points.count, first, d_shaded);
      shade_voxel_backward(direction, d_shaded, d_row);
      consecutive_rows(d_rows, kVoxelColumns, first, end).store<kVoxelColumns>(d_row);
    }
  });

  // A task owns a slab of rows and adds to them in the order of the points, however they are cut.
  run_ranges(
      voxels.rows, divide_up(voxels.rows, 2 * thread_count()), [&](int64_t low, int64_t high) {
        const auto owned = [&](int64_t i, int c) {
          return around[i].row[c] >= low && around[i].row[c] < high && around[i].weight[c] != 0.0f;
        };
        const auto target = [&](int64_t i, int c) {
          return d_table + int64_t(around[i].row[c]) * kVoxelColumns;
        };
        for (int64_t i = 0; i < points.count; ++i)
          for (int c = 0; c < 8; ++c) {
            if (!owned(i, c)) continue;
            for (int column = 0; column < kVoxelColumns; column += kLanes)
              (Vec::load(target(i, c) + column) +
               around[i].weight[c] * Vec::load(d_rows + i * kVoxelColumns + column))
                  .store(target(i, c) + column);
          }
      });
}

}  // namespace nc
