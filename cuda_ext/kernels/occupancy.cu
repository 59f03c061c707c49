// Refreshing an occupancy grid. Replicas must keep equal grids, so each draw is a function of its
// cell, and sums are made in an order that depends on the number of cells alone.
//
// A cell whose thickness is negative is excluded for good.
#include "draws.cuh"

namespace nc {

struct CellSpace {
  float center[3], size[3];  // of the finest level
  int side;
};

struct CellKeys {
  unsigned axis[3];
};

// Sums over cells that are not excluded.
constexpr int kCellCount = 0, kOccupiedCount = 1, kThicknessSum = 2, kCellSums = 3;

NC_INLINE void store_sums(const float (&sums)[kCellSums], float* to) {
#pragma unroll
  for (int k = 0; k < kCellSums; ++k) {
    const float sum = warp_sum(sums[k]);
    if (lane_number() == 0) to[k] = sum;
  }
}

NC_INLINE float level_growth(i64 cell, int side) {
  return exp2(float(cell / (i64(side) * side * side)));
}

// A warp for each row of `parts`, which is (warps, kCellSums).
NC_KERNEL(128)
sum_cells(const float* thickness, const u8* occupied, i64 cells, int warps, float* parts) {
  const i64 warp = thread_number() / kWarp;
  if (warp >= warps) return;
  float sums[kCellSums] = {};
  for (i64 cell = thread_number(); cell < cells; cell += warps * kWarp) {
    const float value = thickness[cell];
    if (!(value >= 0.0f)) continue;
    sums[kCellCount] += 1.0f;
    sums[kOccupiedCount] += occupied[cell] ? 1.0f : 0.0f;
    sums[kThicknessSum] += value;
  }
  store_sums(sums, parts + warp * kCellSums);
}

// One warp.
NC_KERNEL(32)
sum_cell_parts(const float* parts, int warps, float* totals) {
  float sums[kCellSums] = {};
  for (int warp = lane_number(); warp < warps; warp += kWarp)
    for (int k = 0; k < kCellSums; ++k) sums[k] += parts[warp * kCellSums + k];
  store_sums(sums, totals);
}

// A quarter of the cells, and at most as many occupied ones. Without `totals`, all.
NC_KERNEL(256)
choose_cells(const float* thickness, const u8* occupied, i64 cells, const float* totals,
             unsigned key, u8* chosen) {
  const i64 cell = thread_number();
  if (cell >= cells) return;
  bool wanted = true;
  if (totals) {
    const float odds = totals[kCellCount] / 4.0f / max(totals[kOccupiedCount], 1.0f);
    const float draw = uniform(key, unsigned(cell));
    wanted = draw >= 0.75f || (occupied[cell] && draw < odds);
  }
  chosen[cell] = wanted && thickness[cell] >= 0.0f;
}

// `points` is (count, 3).
NC_KERNEL(256)
points_in_cells(const i64* chosen, i64 count, CellSpace space, CellKeys keys, float* points) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 cell = chosen[i];
  const float growth = level_growth(cell, space.side);
  i64 rest = cell;
#pragma unroll
  for (int k = 0; k < 3; ++k, rest /= space.side) {
    const float along = float(rest % space.side) + uniform(keys.axis[k], unsigned(cell));
    points[3 * i + k] = space.center[k] + (along / space.side - 0.5f) * growth * space.size[k];
  }
}

// A density that is NaN only lets its cell fade.
NC_KERNEL(256)
fade_cells(const i64* chosen, const float* densities, i64 count, int side, float step, float decay,
           float* thickness) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 cell = chosen[i];
  thickness[cell] = max(decay * thickness[cell], densities[i] * (step * level_growth(cell, side)));
}

NC_KERNEL(256)
threshold_cells(const float* thickness, i64 cells, const float* totals, float share_of_mean,
                float highest, u8* occupied, float* mean_thickness) {
  const i64 cell = thread_number();
  if (cell >= cells) return;
  const float mean = totals[kThicknessSum] / max(totals[kCellCount], 1.0f);
  occupied[cell] = thickness[cell] > min(share_of_mean * mean, highest);
  if (cell == 0) *mean_thickness = mean;
}

NC_KERNEL(256)
draw_uniform(unsigned key, unsigned first, unsigned every, i64 count, float* values) {
  const i64 i = thread_number();
  if (i < count) values[i] = uniform(key, first + unsigned(i) * every);
}

}  // namespace nc
