// Ray marching, a ray a warp and 32 steps at a time. It notes the numbers of the occupied steps,
// and a second kernel packs them once their counts are summed.
#include "device.cuh"

namespace nc {

// `steps` is (rays, limit).
NC_KERNEL(128)
march(const float* origins, const float* directions, const float* near, const float* far,
      const float* jitter, int* cursor, i64 rays, MarchGrid grid, const u8* occupied, int limit,
      int* steps, i64* counts) {
  const i64 ray = thread_number() / kWarp;
  if (ray >= rays) return;
  const int lane = lane_number(), resume = cursor[ray];
  const float from = near[ray], to = far[ray], shift = jitter[ray];
  float origin[3], direction[3];
  for (int i = 0; i < 3; ++i)
    origin[i] = origins[3 * ray + i], direction[i] = directions[3 * ray + i];

  int found = 0, next = -1;
  for (int first = resume; first >= 0 && from < to && first < kMostSteps; first += kWarp) {
    const float step = float(first + lane) + shift;
    const float middle =
        0.5f * (march_distance(grid, from, step) + march_distance(grid, from, step + 1.0f));
    float point[3], level, cell[3];
    for (int i = 0; i < 3; ++i) point[i] = origin[i] + middle * direction[i];
    locate_cell(grid, point, level, cell);
    i64 index = int(level);
    for (int i = 2; i >= 0; --i) index = index * grid.resolution + int(cell[i]);

    const bool hit = middle < to && occupied[index];
    const unsigned hits = __ballot_sync(kAllLanes, hit);
    const int place = found + __popc(hits & ((1u << lane) - 1));
    if (hit && place < limit) steps[ray * limit + place] = first + lane;
    found = min(found + __popc(hits), limit);
    if (found == limit) {
      next = first + lowest_lane(__ballot_sync(kAllLanes, hit && place == limit - 1)) + 1;
      break;
    }
    if (!__all_sync(kAllLanes, middle < to)) break;
  }
  __syncwarp();  // every lane has read the cursor
  if (lane == 0) cursor[ray] = next, counts[ray] = found;
}

NC_KERNEL(128)
pack_samples(const float* near, const float* jitter, i64 rays, MarchGrid grid, int limit,
             const int* steps, const i64* offsets, float* starts, float* ends, i64* ray_indices) {
  const i64 ray = thread_number() / kWarp;
  if (ray >= rays) return;
  const i64 first = offsets[ray], last = offsets[ray + 1];
  for (i64 i = first + lane_number(); i < last; i += kWarp) {
    const float step = float(steps[ray * limit + i - first]) + jitter[ray];
    starts[i] = march_distance(grid, near[ray], step);
    ends[i] = march_distance(grid, near[ray], step + 1.0f);
    ray_indices[i] = ray;
  }
}

}  // namespace nc
