// Blending any number of feature channels. Each row of the grid takes one group of them.
#include "accumulate.cuh"
#include "walk.cuh"

namespace nc {

// This block's channels, of an array that has `stride`.
template <int Width>
struct Group {
  int stride, first, count;

  NC_INLINE explicit Group(int channels)
      : stride(channels), first(blockIdx.y * Width), count(min(Width, channels - first)) {}

  NC_INLINE i64 offset(i64 index) const { return index * stride + first; }

  NC_INLINE void read(const float* array, i64 index, float (&to)[Width]) const {
#pragma unroll
    for (int c = 0; c < Width; ++c) to[c] = c < count ? array[offset(index) + c] : 0.0f;
  }
};

template <int Width>
NC_INLINE void blend_group(const TileList& list, const Strip& strip, const float* features,
                           int channels, float* image) {
  const Group<Width> group(channels);
  const Pixel pixel(strip, blockIdx.x, warp_number());
  float transmittance = pixel.initial_transmittance(), total[Width] = {};
  const auto visit = [&](const Entry& entry) {
    const float weight = blend_weight(entry.splat.alpha(pixel.x, pixel.y), transmittance);
    if (!(weight > 0.0f)) return;
    float values[Width];
    group.read(features, entry.number, values);
#pragma unroll
    for (int c = 0; c < Width; ++c) total[c] += weight * values[c];
  };
  walk_tile(list, strip, transmittance, [](int) {}, visit);
#pragma unroll
  for (int c = 0; c < Width; ++c)
    if (pixel.inside && c < group.count) image[group.offset(pixel.index) + c] = total[c];
}

template <int Width>
NC_INLINE void retrace_group(const TileList& list, const Strip& strip, const float* features,
                             int channels, const float* image, const float* d_image, float* sums,
                             float* d_features) {
  const Group<Width> group(channels);
  const Pixel pixel(strip, blockIdx.x, warp_number());
  float transmittance = -1.0f, d_pixel[Width] = {}, behind = 0.0f;
  if (pixel.inside) {
    float total[Width];
    group.read(image, pixel.index, total);
    group.read(d_image, pixel.index, d_pixel);
    behind = dot<Width>(total, d_pixel);
    if (is_scored(d_pixel, Width)) transmittance = 1.0f;
  }
  const auto visit = [&](const Entry& entry) {
    const float alpha = entry.splat.alpha(pixel.x, pixel.y);
    const float weight = blend_weight(alpha, transmittance);
    if (!__any_sync(kAllLanes, weight > 0.0f)) return;
    float values[Width];
    group.read(features, entry.number, values);
    BlendSums<float> own;
    own.add_geometry(entry.splat, pixel.x, pixel.y, alpha, weight,
                     weight * dot<Width>(values, d_pixel), behind);

    // One butterfly for the geometry's sums and the channels'. It leaves each with one lane.
    constexpr int kSums = projected::kColumns + Width;
    static_assert(kSums <= kWarp, "each sum needs a lane");
    float all[kSums];
#pragma unroll
    for (int i = 0; i < projected::kColumns; ++i) all[i] = own.sum[i];
#pragma unroll
    for (int c = 0; c < Width; ++c) all[projected::kColumns + c] = weight * d_pixel[c];
    int mine = 0, left = kSums;
    butterfly<kSums, kWarp / 2>(all, mine, left);
    const int channel = mine - projected::kColumns;
    if (left <= 0 || channel >= group.count || all[0] == 0.0f) return;
    atomicAdd(channel < 0 ? sums + i64(entry.number) * projected::kColumns + mine
                          : d_features + group.offset(entry.number) + channel,
              all[0]);
  };
  walk_tile(list, strip, transmittance, [](int) {}, visit);
}

// A kernel for each width, so that each gets the registers that it needs.
NC_KERNEL(256)
blend_features_narrow(const float4* projected, const Span* lists, const int* splats, Strip strip,
                      const float* features, int channels, float* image) {
  blend_group<kNarrowGroup>({projected, lists, splats}, strip, features, channels, image);
}

NC_KERNEL(256)
blend_features_narrow_backward(const float4* projected, const Span* lists, const int* splats,
                               Strip strip, const float* features, int channels, const float* image,
                               const float* d_image, float* sums, float* d_features) {
  retrace_group<kNarrowGroup>({projected, lists, splats}, strip, features, channels, image, d_image,
                              sums, d_features);
}

NC_KERNEL(256)
blend_features_wide(const float4* projected, const Span* lists, const int* splats, Strip strip,
                    const float* features, int channels, float* image) {
  blend_group<kFeatureGroup>({projected, lists, splats}, strip, features, channels, image);
}

NC_LARGE_KERNEL(256)
blend_features_wide_backward(const float4* projected, const Span* lists, const int* splats,
                             Strip strip, const float* features, int channels, const float* image,
                             const float* d_image, float* sums, float* d_features) {
  retrace_group<kFeatureGroup>({projected, lists, splats}, strip, features, channels, image,
                               d_image, sums, d_features);
}

}  // namespace nc
