// Ray marching, a ray a warp and 32 steps at a time. It notes the numbers of the occupied steps,
// and a second kernel packs them once their counts are summed.
#include "rays.cuh"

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
  const Line line(origins + 3 * ray, directions + 3 * ray);

  int found = 0, next = -1;
  for (int first = resume; first >= 0 && from < to && first < kMostSteps; first += kWarp) {
    const float middle = Interval(grid, from, float(first + lane) + shift).middle();
    const bool hit = middle < to && is_occupied(grid, occupied, line, middle);
    const unsigned hits = __ballot_sync(kAllLanes, hit);
    const int place = found + count_before(hits);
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
    const Interval step(grid, near[ray], float(steps[ray * limit + i - first]) + jitter[ray]);
    starts[i] = step.start, ends[i] = step.end, ray_indices[i] = ray;
  }
}

}  // namespace nc
