// What one pass of the blend carries: the projected splats' own RGB, or a group of features.
//
// A pass computes kWidth channels, of which `count` exist, in an image that has `stride`. Its
// backward pass has kSums sums for each splat, with the channels' gradients from kFirstSum on.
#pragma once

#include "batch.h"
#include "kernels.h"

namespace nc {

struct Rgb {
  static constexpr int kWidth = 3, count = 3, stride = 3;
  static constexpr int kFirstSum = projected::kColor, kSums = projected::kColumns;
  Color background;

  NC_INLINE void load(const Batch&, const Tiles&, int64_t, int64_t) {}
  NC_INLINE void subtract_background(Batch& batch) const {
    for (int c = 0; c < 3; ++c) batch.splats.color[c] -= background[c];
  }
  NC_INLINE float value(const Batch& batch, size_t lane, int c) const {
    return batch.splats.color[c].v[lane];
  }
  NC_INLINE void read(const float* array, int64_t index, float* to) const {
    for (int c = 0; c < 3; ++c) to[c] = array[3 * index + c];
  }
};

template <int Width>
struct FeatureGroup {
  static constexpr int kWidth = Width;
  static constexpr int kFirstSum = projected::kColumns, kSums = projected::kColumns + Width;
  static constexpr float background[Width] = {};
  const float* features;  // from the group's first channel on
  int count, stride;
  float loaded[kLanes][Width] = {};

  // Takes the features of the batch that starts at the pair `at`, in a tile that ends at `end`.
  NC_INLINE void load(const Batch& batch, const Tiles& tiles, int64_t at, int64_t end) {
    for (int lane = 0; lane < batch.splat_count; ++lane)
      read(features, tiles.pairs[at + lane].splat, loaded[lane]);
    for (int64_t next = at + kLanes; next < std::min(end, at + 2 * kLanes); ++next)
      __builtin_prefetch(features + int64_t(tiles.pairs[next].splat) * stride);
  }
  NC_INLINE void subtract_background(Batch&) const {}
  NC_INLINE float value(const Batch&, size_t lane, int c) const { return loaded[lane][c]; }
  NC_INLINE void read(const float* array, int64_t index, float* to) const {
    const float* from = array + index * stride;
    if (count == Width)
      std::memcpy(to, from, Width * sizeof(float));
    else
      for (int c = 0; c < Width; ++c) to[c] = c < count ? from[c] : 0.0f;
  }
};

// Calls pass(first channel, group) for each group, in the narrowest width that holds it.
template <class Pass>
void for_each_group(Features features, const Pass& pass) {
  for (int first = 0; first < features.channels; first += kFeatureGroup) {
    const float* values = features.values + first;
    const int count = std::min(kFeatureGroup, features.channels - first);
    if (count <= 4)
      pass(first, FeatureGroup<4>{values, count, features.channels});
    else if (count <= 8)
      pass(first, FeatureGroup<8>{values, count, features.channels});
    else
      pass(first, FeatureGroup<kFeatureGroup>{values, count, features.channels});
  }
}

}  // namespace nc
