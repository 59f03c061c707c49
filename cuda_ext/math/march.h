// Steps along a ray, and the occupancy cell in which each lies. nerfcore/kernels/fields.py says
// more.
#pragma once

namespace nc {

constexpr int kMostSteps = 1 << 22;  // as far as a float counts with room for the jitter

struct MarchGrid {
  float center[3], inverse_half_size[3];  // of the innermost level
  int resolution, levels;
  float step, cone;
  float log2_growth;  // log2(1 + cone)
};

// Steps are even until `cone` times the distance is longer, and geometric from there. In closed
// form, so that any step can be found without those before it.
template <class T>
NC_INLINE T march_distance(const MarchGrid& grid, float near, T steps) {
  const T even = near + steps * grid.step;
  if (grid.cone == 0.0f) return even;
  const float bend = max(near, grid.step / grid.cone), steps_to_bend = (bend - near) / grid.step;
  const T growth = min(max((steps - steps_to_bend) * grid.log2_growth, T(0.0f)), T(100.0f));
  return select(steps <= steps_to_bend, even, bend * exp2(growth));
}

// The innermost level that holds the point, and its place in that level, from 0 to the resolution.
template <class T>
NC_INLINE void locate_cell(const MarchGrid& grid, const T* point, T& level, T* cell) {
  T radius(0.0f), shrink(1.0f);
  for (int i = 0; i < 3; ++i) {
    cell[i] = (point[i] - grid.center[i]) * grid.inverse_half_size[i];
    radius = max(abs(cell[i]), radius);
  }
  level = T(0.0f);
  for (int outer = 1; outer < grid.levels; ++outer) {
    const auto beyond = radius * shrink > 1.0f;
    level = select(beyond, level + 1.0f, level);
    shrink = select(beyond, 0.5f * shrink, shrink);
  }
  const float half = 0.5f * grid.resolution;
  for (int i = 0; i < 3; ++i)
    cell[i] = min(max((cell[i] * shrink + 1.0f) * half, T(0.0f)), T(grid.resolution - 0.5f));
}

}  // namespace nc
