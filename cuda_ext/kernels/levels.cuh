// The levels of a hash grid.
#pragma once

#include "device.cuh"

namespace nc {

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

  NC_INLINE float2 features(const float2* table, const float (&position)[3]) const {
    const Cell cell = cell_of(position);
    float2 sum = {0.0f, 0.0f};
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      const float2 corner = table[entry(cell, c)];
      sum.x += cell.weight(c) * corner.x, sum.y += cell.weight(c) * corner.y;
    }
    return sum;
  }
};

struct Levels {
  Level each[kMaxLevels];
};

}  // namespace nc
