// What lies between the encoding, the networks and compositing in a field's step: a sample or a ray
// a thread.
#include "density.cuh"
#include "rays.cuh"

namespace nc {

constexpr float kWellOutside = 0.3f;  // as in nerfcore/kernels/hash_field.py

// The samples' middles (3, count) in the unit cube, and if they are wanted their times and the
// first harmonics (coefficients, count) of their directions.
NC_KERNEL(256)
sample_points(const float* rays, const float* starts, const float* ends, const i64* ray_indices,
              i64 count, int bounded, float* points, float* times, int coefficients,
              float* harmonics) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Line line(rays, ray_indices[i]);
  float point[3], basis[splat::coefficients(kMaxDegree)];
  line.unit_cube_point_at(0.5f * (starts[i] + ends[i]), bounded, point);
  for (int k = 0; k < 3; ++k) points[k * count + i] = point[k];
  if (times) times[i] = rays[ray_indices[i] * ray_table::kColumns + ray_table::kTime];
  harmonic_basis<kMaxDegree>(line.direction[0], line.direction[1], line.direction[2], basis);
#pragma unroll
  for (int k = 0; k < splat::coefficients(kMaxDegree); ++k)
    if (k < coefficients) harmonics[k * count + i] = basis[k];
}

// From the networks' outputs (count) and (3, count) to densities and colours (count, 3).
NC_KERNEL(256)
activate_samples(const float* geometry, const float* logits, i64 count, float* sigma, float* rgb) {
  const i64 i = thread_number();
  if (i >= count) return;
  sigma[i] = density_from(geometry[i]);
  for (int c = 0; c < 3; ++c) {
    const float logit = logits[c * count + i];
    rgb[3 * i + c] = logit == logit ? sigmoid(logit) : logit;
  }
}

// Nearer than `depth`, gradients are scaled by the square of the distance. 0 turns that off.
// `d_sigma` becomes the gradient of the network's output.
NC_KERNEL(256)
activate_samples_backward(const float* starts, float depth, const float* sigma, const float* rgb,
                          i64 count, float* d_sigma, const float* d_rgb, float* d_logits) {
  const i64 i = thread_number();
  if (i >= count) return;
  const float ratio = depth > 0.0f ? starts[i] / depth : 1.0f, share = min(ratio * ratio, 1.0f);
  d_sigma[i] *= share * sigma[i];
  for (int c = 0; c < 3; ++c) {
    const float color = rgb[3 * i + c];
    d_logits[c * count + i] = share * d_rgb[3 * i + c] * color * (1.0f - color);
  }
}

// Each ray's squared error times `color_weight`, and the gradient of the loss by the ray's sums.
NC_KERNEL(256)
ray_loss(const float* block, i64 rays, int columns, const float* sums, float color_weight,
         float distortion_weight, float* errors, float* d_sums) {
  const i64 ray = thread_number();
  if (ray >= rays) return;
  const float *row = block + ray * columns, *own = sums + ray * ray::kColumns;
  float *d_own = d_sums + ray * ray::kColumns, squares = 0.0f, d_opacity = 0.0f;
  for (int c = 0; c < 3; ++c) {
    const float background = row[ray_table::kBackground + c];
    const float color = own[ray::kColor + c] + (1.0f - own[ray::kOpacity]) * background;
    const float error = color - row[ray_table::kColor + c];
    const float d_color = color_weight * (2.0f / 3) * error;
    squares += error * error, d_opacity -= d_color * background, d_own[ray::kColor + c] = d_color;
  }
  errors[ray] = color_weight * (1.0f / 3) * squares;
  d_own[ray::kOpacity] = d_opacity, d_own[ray::kDepth] = 0.0f;
  d_own[ray::kDistortion] = distortion_weight;
}

// The gradient of depth guidance by the samples' weights.
NC_KERNEL(256)
depth_loss(const float* block, int columns, const float* starts, const float* ends,
           const i64* ray_indices, i64 count, float weight, float* d_weights) {
  const i64 i = thread_number();
  if (i >= count) return;
  const float* range = block + ray_indices[i] * columns + ray_table::kLogRange;
  const float distance = log(0.5f * (starts[i] + ends[i]));
  const float outside = max(range[0] - distance, distance - range[1]) / kWellOutside;
  d_weights[i] = weight * min(max(outside, 0.0f), 1.0f);
}

}  // namespace nc
