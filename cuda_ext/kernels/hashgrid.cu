// The hash encoding, a point a thread. blockIdx.y is the level, so that the blocks that run
// together share one level's table in the cache.
#include "accumulate.cuh"

namespace nc {

// Neighbours on a ray share the cells of levels up to this fine. A cell's key has 10 bits an axis.
constexpr unsigned kCoarseCells = 256;

using Cell = Trilinear<float, unsigned>;

struct Level {
  unsigned cells, first, size;

  NC_INLINE Cell cell_of(const float (&position)[3]) const {
    const float scale = float(cells);
    const float place[3] = {position[0] * scale, position[1] * scale, position[2] * scale};
    return Cell(place, scale);
  }

  NC_INLINE i64 entry(const Cell& cell, int corner) const {
    const i64 side = cells + 1;
    const bool dense = side * side * side <= size;
    return i64(first) +
           (dense ? cell.dense_index(corner, cells + 1) : cell.hash(corner) & (size - 1));
  }
};

struct Levels {
  Level each[kMaxLevels];
};

NC_KERNEL(256)
hash_encode(const float* positions, i64 count, Levels levels, const float2* table,
            float* features) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Level level = levels.each[blockIdx.y];
  float position[3], sum[2] = {};
  load_column(positions, count, i, position);
  const Cell cell = level.cell_of(position);
#pragma unroll
  for (int c = 0; c < 8; ++c) {
    const float2 entry = table[level.entry(cell, c)];
    sum[0] += cell.weight(c) * entry.x, sum[1] += cell.weight(c) * entry.y;
  }
  for (int k = 0; k < 2; ++k) features[(2 * blockIdx.y + k) * count + i] = sum[k];
}

NC_KERNEL(256)
hash_encode_backward(const float* positions, i64 count, Levels levels, const float* d_features,
                     int variant, int threshold, float* d_table) {
  const i64 i = thread_number();
  const Level level = levels.each[blockIdx.y];
  float position[3] = {}, gradient[2] = {}, values[16];
  if (i < count) {
    load_column(positions, count, i, position);
    load_column(d_features + 2 * blockIdx.y * count, count, i, gradient);
  }
  const unsigned adding = __ballot_sync(kAllLanes, gradient[0] != 0.0f || gradient[1] != 0.0f);
  const Cell cell = level.cell_of(position);
#pragma unroll
  for (int k = 0; k < 16; ++k) values[k] = cell.weight(k / 2) * gradient[k % 2];

  if (variant == kAtomic || level.cells > kCoarseCells) {
    const auto own = [&](unsigned, int k) {
      return d_table + 2 * level.entry(cell, k / 2) + k % 2;
    };
    accumulate<kAtomic, false>(adding, 0, values, threshold, own);
    return;
  }
  const auto address = [&](unsigned key, int k) {
    Cell keyed = cell;
    keyed.low[0] = key & 1023, keyed.low[1] = key >> 10 & 1023, keyed.low[2] = key >> 20;
    return d_table + 2 * level.entry(keyed, k / 2) + k % 2;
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
