// Rays, the steps along them, and where their points lie in an occupancy grid and in a field.
#pragma once

#include "device.cuh"

namespace nc {

// The columns of Rays and RayBlock in nerfcore/geometry/rays.py.
namespace ray_table {
constexpr int kOrigin = 0, kDirection = 3, kTime = 6, kColumns = 7;
constexpr int kColor = 7, kBackground = 10, kLogRange = 14;
}  // namespace ray_table

struct Line {
  float origin[3], direction[3];

  NC_INLINE Line(const float* from, const float* towards) {
    for (int i = 0; i < 3; ++i) origin[i] = from[i], direction[i] = towards[i];
  }

  NC_INLINE Line(const float* rays, i64 ray)
      : Line(rays + ray * ray_table::kColumns + ray_table::kOrigin,
             rays + ray * ray_table::kColumns + ray_table::kDirection) {}

  NC_INLINE void point_at(float distance, float (&point)[3]) const {
    for (int i = 0; i < 3; ++i) point[i] = origin[i] + distance * direction[i];
  }

  // As FieldModel.to_unit_cube gives it.
  NC_INLINE void unit_cube_point_at(float distance, bool bounded, float (&point)[3]) const {
    point_at(distance, point);
    const float radius = max(max(abs(point[0]), abs(point[1])), max(abs(point[2]), 1.0f));
    const float scale = bounded ? 0.5f : (0.5f - 0.25f / radius) / radius;
    for (int i = 0; i < 3; ++i) point[i] = point[i] * scale + 0.5f;
  }
};

struct Interval {
  float start, end;

  // `step` is the step's number plus the ray's jitter.
  NC_INLINE Interval(const MarchGrid& grid, float near, float step)
      : start(march_distance(grid, near, step)), end(march_distance(grid, near, step + 1.0f)) {}

  NC_INLINE float middle() const { return 0.5f * (start + end); }
};

NC_INLINE bool is_occupied(const MarchGrid& grid, const u8* occupied, const Line& line,
                           float distance) {
  float point[3], level, cell[3];
  line.point_at(distance, point);
  locate_cell(grid, point, level, cell);
  i64 index = int(level);
  for (int i = 2; i >= 0; --i) index = index * grid.resolution + int(cell[i]);
  return occupied[index];
}

// How many of these lanes come before the calling one.
NC_INLINE int count_before(unsigned lanes) { return __popc(lanes & ((1u << lane_number()) - 1)); }

}  // namespace nc
