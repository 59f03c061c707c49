// Blending RGB, and the backward pass that retraces it.
#include "accumulate.cuh"
#include "walk.cuh"

namespace nc {

// For buckets.cu, if `snapshots` is not null, it leaves each pixel's colour and transmittance in
// front of each bucket that it reaches, and that bucket's tile.
NC_KERNEL(256)
blend(const float4* projected, const Span* lists, const int* splats, Strip strip, Color background,
      float* image, float4* snapshots, int* bucket_tiles) {
  const int tile = blockIdx.x;
  const Pixel pixel(strip, tile, warp_number());
  float transmittance = pixel.initial_transmittance(), color[3] = {};
  const auto snapshot = [&](int own_bucket) {
    if (!snapshots) return;
    const i64 bucket = first_bucket(lists, tile) + own_bucket;
    snapshots[bucket * kTilePixels + threadIdx.x] = {color[0], color[1], color[2], transmittance};
    if (threadIdx.x == 0) bucket_tiles[bucket] = tile;
  };
  walk_tile({projected, lists, splats}, strip, transmittance, snapshot, [&](const Entry& e) {
    const float weight = blend_weight(e.splat.alpha(pixel.x, pixel.y), transmittance);
    for (int c = 0; c < 3; ++c) color[c] += weight * e.splat.color[c];
  });
  if (pixel.inside)
    for (int c = 0; c < 3; ++c)
      image[3 * pixel.index + c] = color[c] + abs(transmittance) * background.channel[c];
}

template <int Variant>
NC_INLINE void retrace_tile(const TileList& list, const Strip& strip, const float* image,
                            const float* d_image, int threshold, float4* sums) {
  const Pixel pixel(strip, blockIdx.x, warp_number());
  float transmittance = pixel.initial_transmittance(), d_pixel[3] = {}, behind = 0.0f;
  if (pixel.inside) {
    for (int c = 0; c < 3; ++c) d_pixel[c] = d_image[3 * pixel.index + c];
    behind = dot3<float>(image + 3 * pixel.index, d_pixel);
  }
  if (!is_scored(d_pixel)) transmittance = -1.0f;
  const auto address = [=](unsigned splat, int i) {
    return reinterpret_cast<float*>(sums) + i64(splat) * projected::kColumns + i;
  };
  const auto visit = [&](const Entry& entry) {
    const float alpha = entry.splat.alpha(pixel.x, pixel.y);
    const float weight = blend_weight(alpha, transmittance);
    const unsigned adding = __ballot_sync(kAllLanes, weight > 0.0f);
    if (!adding) return;
    BlendSums<float> own;
    own.add(entry.splat, pixel.x, pixel.y, alpha, weight, d_pixel, behind);
    accumulate<Variant, true, 4>(adding, entry.number, own.sum, threshold, address);
  };
  walk_tile(list, strip, transmittance, [](int) {}, visit);
}

// A kernel each, so that each gets the registers that it needs.
NC_KERNEL(256)
blend_backward_atomic(const float4* projected, const Span* lists, const int* splats, Strip strip,
                      const float* image, const float* d_image, int threshold, float4* sums) {
  retrace_tile<kAtomic>({projected, lists, splats}, strip, image, d_image, threshold, sums);
}

NC_KERNEL(256)
blend_backward_serialized(const float4* projected, const Span* lists, const int* splats,
                          Strip strip, const float* image, const float* d_image, int threshold,
                          float4* sums) {
  retrace_tile<kSerialized>({projected, lists, splats}, strip, image, d_image, threshold, sums);
}

NC_KERNEL(256)
blend_backward_butterfly(const float4* projected, const Span* lists, const int* splats, Strip strip,
                         const float* image, const float* d_image, int threshold, float4* sums) {
  retrace_tile<kButterfly>({projected, lists, splats}, strip, image, d_image, threshold, sums);
}

NC_KERNEL(256) finish_blend_gradients(const float4* projected, i64 count, float4* sums) {
  const i64 i = thread_number();
  if (i >= count) return;
  ProjectedSplat total(sums, i);
  if (!(total.column[projected::kWeight] > 0.0f)) return;
  finish_blend_gradient(ProjectedSplat(projected, i).column, total.column);
  store_row<projected::kColumns>(total.column, sums + i * (projected::kColumns / 4));
}

}  // namespace nc
