// The hash encoding, a point a thread. blockIdx.y is the level, so that the blocks that run
// together share one level's table in the cache.
#include "accumulate.cuh"
#include "levels.cuh"

namespace nc {

// Neighbours on a ray share the cells of levels up to this fine. A cell's key has 10 bits an axis.
constexpr unsigned kCoarseCells = 256;

NC_KERNEL(256)
hash_encode(const float* positions, i64 count, Levels levels, const float2* table,
            float* features) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Level level = levels.each[blockIdx.y];
  float position[3];
  load_column(positions, count, i, position);
  const float2 found = level.features(table, position);
  features[2 * blockIdx.y * count + i] = found.x;
  features[(2 * blockIdx.y + 1) * count + i] = found.y;
}

NC_KERNEL(256)
hash_encode_backward(const float* positions, i64 count, Levels levels, const float* d_features,
                     int variant, int threshold, float2* d_table) {
  const i64 i = thread_number();
  const Level level = levels.each[blockIdx.y];
  float position[3] = {}, gradient[2] = {}, values[16];
  if (i < count) {
    load_column(positions, count, i, position);
    load_column(d_features + 2 * blockIdx.y * count, count, i, gradient);
  }
  const bool adds = gradient[0] != 0.0f || gradient[1] != 0.0f;
  const Cell cell = level.cell_of(position);
#pragma unroll
  for (int k = 0; k < 16; ++k) values[k] = cell.weight(k / 2) * gradient[k % 2];

  if (variant == kAtomic || level.cells > kCoarseCells) {
    if (!adds) return;
#pragma unroll
    for (int c = 0; c < 8; ++c)
      add_vector<2>(reinterpret_cast<float*>(d_table + level.entry(cell, c)), values + 2 * c);
    return;
  }
  const unsigned adding = __ballot_sync(kAllLanes, adds);
  const auto address = [&](unsigned key, int k) {
    Cell keyed = cell;
    keyed.low[0] = key & 1023, keyed.low[1] = key >> 10 & 1023, keyed.low[2] = key >> 20;
    return reinterpret_cast<float*>(d_table + level.entry(keyed, k / 2)) + k % 2;
  };
  const unsigned key = cell.low[0] | cell.low[1] << 10 | cell.low[2] << 20;
  if (variant == kSerialized)
    accumulate<kSerialized, false>(adding, key, values, threshold, address);
  else
    accumulate<kButterfly, false>(adding, key, values, threshold, address);
}

NC_KERNEL(256)
hash_encode_position_gradient(const float* positions, i64 count, Levels levels, int level_count,
                              const float2* table, const float* d_features, float* d_positions) {
  const i64 i = thread_number();
  if (i >= count) return;
  float position[3], total[3] = {};
  load_column(positions, count, i, position);
  for (int number = 0; number < level_count; ++number) {
    const Level level = levels.each[number];
    const Cell cell = level.cell_of(position);
    float gradient[2], d_weights[8], d_place[3];
    load_column(d_features + 2 * number * count, count, i, gradient);
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      const float2 entry = table[level.entry(cell, c)];
      d_weights[c] = gradient[0] * entry.x + gradient[1] * entry.y;
    }
    cell.backward(d_weights, d_place);
    for (int k = 0; k < 3; ++k) total[k] += d_place[k] * float(level.cells);
  }
  for (int k = 0; k < 3; ++k)
    d_positions[k * count + i] = position[k] >= 0.0f && position[k] <= 1.0f ? total[k] : 0.0f;
}

}  // namespace nc
