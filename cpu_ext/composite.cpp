// Compositing and importance sampling. What is independent between samples runs in vectors across
// all of a task's rays; only the running sums go ray by ray.
#include "fields.h"
#include "threads.h"

namespace nc {
namespace {

constexpr int kRaysPerTask = 128;

NC_INLINE float spaced_middle(const PackedSamples& in, int64_t i) {
  return 0.5f * (in.spaced_starts[i] + in.spaced_ends[i]);
}

void composite_ray(const PackedSamples& in, int64_t ray, float* weights, float* transmittance,
                   float* sums) {
  float left = 1, color[3] = {}, opacity = 0, depth = 0, moment = 0, distortion = 0;
  for (int64_t i = in.offsets[ray]; i < in.offsets[ray + 1]; ++i) {
    const float weight = left * weights[i], middle = spaced_middle(in, i);
    weights[i] = weight;
    left *= std::exchange(transmittance[i], left);
    distortion +=
        distortion_term(weight, middle, in.spaced_ends[i] - in.spaced_starts[i], opacity, moment);
    opacity += weight;
    moment += weight * middle;
    depth += weight * 0.5f * (in.starts[i] + in.ends[i]);
    if (in.rgb)
      for (int c = 0; c < 3; ++c) color[c] += weight * in.rgb[3 * i + c];
  }
  const float row[ray::kColumns] = {color[0], color[1], color[2], opacity, depth, distortion};
  std::copy_n(row, ray::kColumns, sums + ray * ray::kColumns);
}

}  // namespace

void composite(const PackedSamples& in, float* weights, float* transmittance, float* sums) {
  run_ranges(in.rays, kRaysPerTask, [&](int64_t begin, int64_t end) {
    // Each sample's own alpha and 1 - alpha first, in the places of its results.
    for (int64_t i = in.offsets[begin], last = in.offsets[end]; i < last; i += kLanes) {
      const auto load = [&](const float* from) { return load_some(from + i, last - i); };
      const Vec thickness = load(in.sigma) * (load(in.ends) - load(in.starts));
      store_some(absorbed(thickness), weights + i, last - i);
      store_some(exponential(-thickness), transmittance + i, last - i);
    }
    for (int64_t ray = begin; ray < end; ++ray)
      composite_ray(in, ray, weights, transmittance, sums);
  });
}

void composite_backward(const PackedSamples& in, const float* weights, const float* transmittance,
                        const float* d_sums, const float* d_weights, float* d_sigma, float* d_rgb) {
  run_ranges(in.rays, kRaysPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t ray = begin; ray < end; ++ray) {
      const int64_t first = in.offsets[ray], last = in.offsets[ray + 1];
      const float* g = d_sums + ray * ray::kColumns;
      float weight_balance = 0, moment_balance = 0, behind = 0;
      for (int64_t i = first; i < last; ++i)
        weight_balance += weights[i], moment_balance += weights[i] * spaced_middle(in, i);
      for (int64_t i = last - 1; i >= first; --i) {
        const float weight = weights[i], middle = spaced_middle(in, i);
        // A sample's own term cancels in the gradient, so it may count on either side.
        weight_balance -= 2 * weight;
        moment_balance -= 2 * weight * middle;
        float d_weight =
            g[ray::kOpacity] + g[ray::kDepth] * 0.5f * (in.starts[i] + in.ends[i]) +
            g[ray::kDistortion] * distortion_gradient(weight, middle,
                                                      in.spaced_ends[i] - in.spaced_starts[i],
                                                      weight_balance, moment_balance);
        if (d_weights) d_weight += d_weights[i];
        if (in.rgb) {
          d_weight += dot3(g + ray::kColor, in.rgb + 3 * i);
          for (int c = 0; c < 3; ++c) d_rgb[3 * i + c] = weight * g[ray::kColor + c];
        }
        const float after = i + 1 < last ? transmittance[i + 1] : transmittance[i] - weight;
        d_sigma[i] = (in.ends[i] - in.starts[i]) * (d_weight * after - behind);
        behind += d_weight * weight;
      }
    }
  });
}

void resample(const float* edges, const float* weights, const float* jitter, int64_t rays,
              int intervals, int new_intervals, float* new_edges) {
  run_ranges(rays, kRaysPerTask, [&](int64_t begin, int64_t end) {
    std::vector<float> cumulative(intervals + 1);
    for (int64_t ray = begin; ray < end; ++ray) {
      const float* edge = edges + ray * (intervals + 1);
      for (int i = 0; i < intervals; ++i)
        cumulative[i + 1] = cumulative[i] + weights[ray * intervals + i];
      const float stride = cumulative[intervals] / float(new_intervals + 1);
      for (int first = 0; first <= new_intervals; first += kLanes) {
        const Vec target = (to_float(lane_numbers() + first) + jitter[ray]) * stride;
        // Each lane keeps the last interval that starts at or before its target.
        Vec low = 0.0f, high = cumulative[1], from = edge[0], to = edge[1];
        for (int i = 1; i < intervals && cumulative[i] <= target.v[kLanes - 1]; ++i) {
          const Mask reached = target >= cumulative[i];
          low = select(reached, cumulative[i], low);
          high = select(reached, cumulative[i + 1], high);
          from = select(reached, edge[i], from);
          to = select(reached, edge[i + 1], to);
        }
        store_some(place_in_interval(from, to, low, high, target),
                   new_edges + ray * (new_intervals + 1) + first, new_intervals + 1 - first);
      }
    }
  });
}

}  // namespace nc
