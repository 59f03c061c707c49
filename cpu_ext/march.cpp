// Ray marching: a vector's worth of steps of one ray at a time.
#include <stdexcept>

#include "fields.h"
#include "threads.h"

namespace nc {
namespace {

constexpr int kRaysPerTask = 256;

struct Interval {
  float start, end;
};

// Appends up to `limit` samples, and returns the step to go on from, or -1 at the ray's end.
int32_t march_ray(const MarchRays& rays, int64_t ray, const MarchGrid& grid,
                  const uint8_t* occupied, int limit, std::vector<Interval>& found) {
  const float near = rays.near[ray], far = rays.far[ray];
  if (!(near < far)) return -1;
  for (int32_t first = rays.cursor[ray]; first < kMostSteps; first += kLanes) {
    const Vec steps = to_float(lane_numbers() + first) + rays.jitter[ray];
    const Vec start = march_distance(grid, near, steps);
    const Vec end = march_distance(grid, near, steps + 1.0f), middle = 0.5f * (start + end);
    Vec point[3], level, cell[3];
    for (int i = 0; i < 3; ++i)
      point[i] = rays.origins[3 * ray + i] + middle * rays.directions[3 * ray + i];
    locate_cell(grid, point, level, cell);
    Ints index = truncate(level);
    for (int i = 2; i >= 0; --i) index = index * grid.resolution + truncate(cell[i]);

    unsigned hits = 0;
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) hits |= unsigned(occupied[index[lane]] != 0) << lane;
    for (; hits; hits &= hits - 1) {
      const int lane = __builtin_ctz(hits);
      if (!(middle.v[lane] < far)) return -1;
      found.push_back({start.v[lane], end.v[lane]});
      if (--limit == 0) return first + lane + 1;
    }
    if (!(middle.v[kLanes - 1] < far)) break;
  }
  return -1;
}

}  // namespace

int64_t march(const MarchRays& rays, const MarchGrid& grid, const uint8_t* occupied, int limit,
              const MarchedSamples& out) {
  std::vector<std::vector<Interval>> found(divide_up(rays.count, kRaysPerTask));
  run_ranges(rays.count, kRaysPerTask, [&](int64_t begin, int64_t end) {
    std::vector<Interval> own;
    for (int64_t ray = begin; ray < end; ++ray) {
      const size_t before = own.size();
      if (rays.cursor[ray] >= 0)
        rays.cursor[ray] = march_ray(rays, ray, grid, occupied, limit, own);
      out.offsets[ray + 1] = int64_t(own.size() - before);
    }
    found[begin / kRaysPerTask] = std::move(own);
  });

  out.offsets[0] = 0;
  for (int64_t ray = 0; ray < rays.count; ++ray) out.offsets[ray + 1] += out.offsets[ray];
  if (out.offsets[rays.count] > out.capacity) throw std::invalid_argument("too little room");
  run_ranges(rays.count, kRaysPerTask, [&](int64_t begin, int64_t end) {
    const Interval* next = found[begin / kRaysPerTask].data();
    for (int64_t ray = begin; ray < end; ++ray)
      for (int64_t i = out.offsets[ray]; i < out.offsets[ray + 1]; ++i, ++next)
        out.rays[i] = ray, out.starts[i] = next->start, out.ends[i] = next->end;
  });
  return out.offsets[rays.count];
}

}  // namespace nc
