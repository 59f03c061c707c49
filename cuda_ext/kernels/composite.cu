// Compositing, a ray a warp: 32 samples at a time, with the running sums as scans. And importance
// sampling, an edge a thread.
#include "device.cuh"

namespace nc {

struct Sample {
  float length = 0.0f, middle = 0.0f, spaced_length = 0.0f, spaced_middle = 0.0f;
};

struct Edges {
  const float *starts, *ends, *spaced_starts, *spaced_ends;

  NC_INLINE Sample operator[](i64 i) const {
    return {ends[i] - starts[i], 0.5f * (starts[i] + ends[i]), spaced_ends[i] - spaced_starts[i],
            0.5f * (spaced_starts[i] + spaced_ends[i])};
  }
};

// Checking offsets would make the host wait, so wrong ones are only kept inside the arrays.
NC_INLINE i64 bounded(i64 offset, i64 samples) { return min(max(offset, i64(0)), samples); }

NC_KERNEL(128)
composite(const i64* offsets, i64 rays, i64 samples, const float* starts, const float* ends,
          const float* spaced_starts, const float* spaced_ends, const float* sigma,
          const float* rgb, float* weights, float* transmittance, float* sums) {
  const i64 ray = thread_number() / kWarp;
  if (ray >= rays) return;
  const Edges edges{starts, ends, spaced_starts, spaced_ends};
  const i64 first = bounded(offsets[ray], samples), last = bounded(offsets[ray + 1], samples);
  float left = 1.0f, opacity = 0.0f, moment = 0.0f, own[ray::kColumns] = {};
  for (i64 group = first; group < last; group += kWarp) {
    const i64 i = group + lane_number();
    const Sample sample = i < last ? edges[i] : Sample();
    const float thickness = i < last ? sigma[i] * sample.length : 0.0f;
    const float light = product_before(exponential(-thickness), left);
    const float weight = light * absorbed(thickness);
    const float weight_before = sum_before(weight, opacity);
    const float moment_before = sum_before(weight * sample.spaced_middle, moment);
    if (i >= last) continue;
    weights[i] = weight, transmittance[i] = light;
    if (rgb)
      for (int c = 0; c < 3; ++c) own[ray::kColor + c] += weight * rgb[3 * i + c];
    own[ray::kOpacity] += weight;
    own[ray::kDepth] += weight * sample.middle;
    own[ray::kDistortion] += distortion_term(weight, sample.spaced_middle, sample.spaced_length,
                                             weight_before, moment_before);
  }
#pragma unroll
  for (int k = 0; k < ray::kColumns; ++k) {
    const float total = first < last ? warp_sum(own[k]) : 0.0f;
    if (lane_number() == k) sums[ray * ray::kColumns + k] = total;
  }
}

NC_KERNEL(128)
composite_backward(const i64* offsets, i64 rays, i64 samples, const float* starts,
                   const float* ends, const float* spaced_starts, const float* spaced_ends,
                   const float* rgb, const float* weights, const float* transmittance,
                   const float* d_sums, const float* d_weights, float* d_sigma, float* d_rgb) {
  const i64 ray = thread_number() / kWarp;
  if (ray >= rays) return;
  const Edges edges{starts, ends, spaced_starts, spaced_ends};
  const i64 first = bounded(offsets[ray], samples), last = bounded(offsets[ray + 1], samples);
  if (first >= last) return;
  const float* g = d_sums + ray * ray::kColumns;
  float opacity = 0.0f, moment = 0.0f;
  for (i64 i = first + lane_number(); i < last; i += kWarp)
    opacity += weights[i], moment += weights[i] * edges[i].spaced_middle;
  opacity = warp_sum(opacity), moment = warp_sum(moment);

  // From the back, so a scan sums what lies behind.
  float weight_carry = 0.0f, moment_carry = 0.0f, behind_carry = 0.0f;
  for (i64 group = last - 1; group >= first; group -= kWarp) {
    const i64 i = group - lane_number();
    const bool present = i >= first;
    const Sample sample = present ? edges[i] : Sample();
    const float weight = present ? weights[i] : 0.0f, own_moment = weight * sample.spaced_middle;
    const float weight_balance = opacity - weight - 2.0f * sum_before(weight, weight_carry);
    const float moment_balance = moment - own_moment - 2.0f * sum_before(own_moment, moment_carry);
    float d_weight = g[ray::kOpacity] + g[ray::kDepth] * sample.middle +
                     g[ray::kDistortion] * distortion_gradient(weight, sample.spaced_middle,
                                                               sample.spaced_length, weight_balance,
                                                               moment_balance);
    if (present && d_weights) d_weight += d_weights[i];
    if (present && rgb) {
      d_weight += dot3(g + ray::kColor, rgb + 3 * i);
      for (int c = 0; c < 3; ++c) d_rgb[3 * i + c] = weight * g[ray::kColor + c];
    }
    const float behind = sum_before(d_weight * weight, behind_carry);
    if (!present) continue;
    const float after = i + 1 < last ? transmittance[i + 1] : transmittance[i] - weight;
    d_sigma[i] = sample.length * (d_weight * after - behind);
  }
}

// `cumulative` is (rays, intervals): the weight up to the end of each interval.
NC_KERNEL(256)
resample(const float* edges, const float* cumulative, const float* jitter, i64 rays, int intervals,
         int new_edges, float* result) {
  const i64 number = thread_number(), ray = number / new_edges;
  if (ray >= rays) return;
  const float *edge = edges + ray * (intervals + 1), *reached = cumulative + ray * intervals;
  const float stride = reached[intervals - 1] / float(new_edges);
  const float target = (float(int(number - ray * new_edges)) + jitter[ray]) * stride;
  int low = 0;  // the last interval that starts at or before the target
  for (int high = intervals - 1; low < high;) {
    const int middle = (low + high) / 2;
    if (reached[middle] <= target)
      low = middle + 1;
    else
      high = middle;
  }
  result[number] = place_in_interval(edge[low], edge[low + 1], low ? reached[low - 1] : 0.0f,
                                     reached[low], target);
}

}  // namespace nc
