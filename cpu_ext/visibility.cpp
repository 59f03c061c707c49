// Which splats a view may see, and the statistics for densification.
#include <numeric>

#include "kernels.h"
#include "threads.h"

namespace nc {
namespace {

constexpr int kSpheresPerTask = 16384, kRowsPerTask = 4096;

}  // namespace

void bounding_spheres(const float* splats, Selection selection, Spheres spheres) {
  run_ranges(selection.count, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      __builtin_prefetch(splats + selection[std::min(i + 16, end - 1)] * selection.columns);
      store_sphere(splats + selection[i] * selection.columns, spheres.data, spheres.count,
                   selection[i]);
    }
  });
}

int64_t cull(Spheres spheres, const std::vector<Frustum>& frustums, int64_t* visible) {
  std::vector<uint16_t> masks(divide_up(spheres.count, kLanes));
  std::vector<int64_t> starts(divide_up(spheres.count, kSpheresPerTask) + 1);
  run_ranges(spheres.count, kSpheresPerTask, [&](int64_t begin, int64_t end) {
    int64_t count = 0;
    for (int64_t at = begin; at < end; at += kLanes) {
      Vec sphere[4], misses = 1.0f;
      for (int i = 0; i < 4; ++i)
        sphere[i] = load_some(spheres.data + i * spheres.count + at, end - at);
      for (const Frustum& frustum : frustums)
        misses = min(misses, frustum_misses(frustum, sphere[0], sphere[1], sphere[2], sphere[3]));
      const Mask exists = to_float(lane_numbers()) < float(end - at);
      count += __builtin_popcount(masks[at / kLanes] = lane_bits((misses == 0.0f) & exists));
    }
    starts[begin / kSpheresPerTask + 1] = count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  run_ranges(spheres.count, kSpheresPerTask, [&](int64_t begin, int64_t end) {
    int64_t* to = visible + starts[begin / kSpheresPerTask];
    for (int64_t at = begin; at < end; at += kLanes)
      for (unsigned mask = masks[at / kLanes]; mask; mask &= mask - 1)
        *to++ = at + __builtin_ctz(mask);
  });
  return starts.back();
}

void tally_view(const float* projected, const float* d_projected, Selection selection,
                const Tally& tally) {
  run_ranges(selection.count, kRowsPerTask, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* d_row = d_projected + i * projected::kColumns;
      const float x = d_row[tally.column] * tally.x_factor;
      const float y = d_row[tally.column + 1] * tally.y_factor;
      tally.gradient[selection[i]] += sqrt(x * x + y * y);
      tally.views[selection[i]] += projected[i * projected::kColumns + projected::kOpacity] > 0.0f;
      tally.weight[selection[i]] += d_row[projected::kWeight] * tally.weight_factor;
    }
  });
}

}  // namespace nc
