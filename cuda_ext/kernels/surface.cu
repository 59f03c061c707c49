// The splats' planes, the median one of each pixel, and how well they agree with a depth map.
#include "accumulate.cuh"
#include "walk.cuh"

namespace nc {

NC_KERNEL(128)
planes(const float4* splats, const i64* indices, i64 count, int stride, Camera camera, float* out) {
  const i64 i = thread_number();
  if (i >= count) return;
  float row[splat::kGeometry];
  load_row<splat::kGeometry>(splats + (indices ? indices[i] : i) * stride, row);
  Plane<float>(row, camera).write(camera, out + 3 * i);
}

NC_KERNEL(128)
planes_backward(const float4* splats, const i64* indices, i64 count, int stride, Camera camera,
                const float* d_planes, float4* d_splats) {
  const i64 i = thread_number();
  if (i >= count || !is_scored(d_planes + 3 * i)) return;
  const i64 at = (indices ? indices[i] : i) * stride;
  float row[splat::kGeometry], d_row[splat::kGeometry] = {};
  load_row<splat::kGeometry>(splats + at, row);
  Plane<float>(row, camera).backward(camera, d_planes + 3 * i, d_row);
  add_to_row<splat::kGeometry>(d_row, d_splats + at);
}

// Here and below, the projected splats have their planes in place of their colours.
NC_KERNEL(256)
median_planes(const float4* projected, const Span* lists, const int* splats, Strip strip,
              float* values, int* chosen) {
  const Pixel pixel(strip, blockIdx.x, warp_number());
  float transmittance = pixel.initial_transmittance(), value = 0.0f;
  int number = -1;
  const auto visit = [&](const Entry& entry) {
    const float alpha = entry.splat.alpha(pixel.x, pixel.y);
    if (!(transmittance > 0.0f && alpha > 0.0f)) return;
    value = plane_at(entry.splat.color, pixel.x, pixel.y), number = entry.number;
    transmittance -= transmittance * alpha;
    if (transmittance <= kMedianTransmittance) transmittance = -1.0f;
  };
  walk_tile({projected, lists, splats}, strip, transmittance, [](int) {}, visit);
  if (pixel.inside) values[pixel.index] = value, chosen[pixel.index] = number;
}

// Two walks, as the gradient needs each pixel's whole sums.
NC_KERNEL(256)
agreement(const float4* projected, const Span* lists, const int* splats, Strip strip,
          const float* depths, AgreementRule rule, float* image, float* sums) {
  const Pixel pixel(strip, blockIdx.x, warp_number());
  const float depth = pixel.inside ? depths[pixel.index] : 0.0f;
  float transmittance = depth > 0.0f ? 1.0f : -1.0f;
  PixelAgreement<float> whole = {};
  const auto add = [&](const Entry& entry) {
    const float weight = blend_weight(entry.splat.alpha(pixel.x, pixel.y), transmittance);
    whole.add({entry.splat.color, pixel.x, pixel.y, depth, rule}, weight);
  };
  walk_tile({projected, lists, splats}, strip, transmittance, [](int) {}, add);
  if (pixel.inside) image[pixel.index] = whole.total(rule);

  const float credit = whole.credit(rule);
  float behind = whole.near + credit * whole.far;
  transmittance = depth > 0.0f ? 1.0f : -1.0f;
  const auto address = [=](unsigned splat, int i) {
    return sums + i64(splat) * projected::kColumns + i;
  };
  const auto retrace = [&](const Entry& entry) {
    const float alpha = entry.splat.alpha(pixel.x, pixel.y);
    const float weight = blend_weight(alpha, transmittance);
    const unsigned adding = __ballot_sync(kAllLanes, weight > 0.0f);
    if (!adding) return;
    BlendSums<float> own;
    Agreement<float>(entry.splat.color, pixel.x, pixel.y, depth, rule)
        .add_gradient(entry.splat, pixel.x, pixel.y, depth, rule, credit, alpha, weight, behind,
                      own);
    add_butterfly(adding, entry.number, own.sum, address);
  };
  walk_tile({projected, lists, splats}, strip, transmittance, [](int) {}, retrace);
}

}  // namespace nc
