// Blending, a pixel a thread, and the backward pass that retraces it. A block loads its tile's
// splats in batches; each warp visits only those that touch its patch.
#include "accumulate.cuh"
#include "strip.cuh"

namespace nc {

struct alignas(16) Entry {
  BlendSplat<float> splat;
  int number;
};

struct Batch {
  Entry entries[kTilePixels];
  unsigned patches[kTilePixels];
};

struct TileList {
  const float4* screen;
  const int* starts;  // of each tile's pairs, and the end of the last
  const int* splats;  // of each pair
};

// Calls enter(bucket of this tile) before each 32 splats, and visit(entry) with the whole warp for
// the splats that may matter to it. Ends once no `transmittance` of the block is positive.
template <class Enter, class Visit>
NC_INLINE void walk_tile(const TileList& list, const Strip& strip, const float& transmittance,
                         const Enter& enter, const Visit& visit) {
  NC_SHARED(Batch, batch);
  const int tile = blockIdx.x, begin = list.starts[tile], end = list.starts[tile + 1];
  for (int at = begin; at < end; at += kTilePixels) {
    // Also keeps the batch until every warp is through with it.
    if (!__syncthreads_or(transmittance > 0.0f)) break;
    unsigned patches = 0;
    if (const int own = at + threadIdx.x; own < end) {
      const int number = list.splats[own];
      const ScreenRow row(list.screen, number);
      batch.entries[threadIdx.x] = {BlendSplat<float>::from_row(row.column), number};
      patches = covered_patches(row, strip, tile);
    }
    batch.patches[threadIdx.x] = patches;
    __syncthreads();

    for (int first = 0; first < min(kTilePixels, end - at); first += kWarp) {
      enter((at - begin + first) / kWarp);
      if (!__any_sync(kAllLanes, transmittance > 0.0f)) continue;
      const bool touches = batch.patches[first + lane_number()] >> warp_number() & 1;
      for (unsigned left = __ballot_sync(kAllLanes, touches); left; left &= left - 1)
        visit(batch.entries[first + lowest_lane(left)]);
    }
  }
}

// For buckets.cu, if `snapshots` is not null, it leaves each pixel's colour and transmittance in
// front of each bucket that it reaches, and that bucket's tile.
NC_KERNEL(256)
blend(const float4* screen, const int* starts, const int* splats, Strip strip, Color background,
      float* image, float4* snapshots, int* bucket_tiles) {
  const int tile = blockIdx.x;
  const Pixel pixel(strip, tile, warp_number());
  float transmittance = pixel.initial_transmittance(), color[3] = {};
  const auto snapshot = [&](int own_bucket) {
    if (!snapshots) return;
    const i64 bucket = first_bucket(starts, tile) + own_bucket;
    snapshots[bucket * kTilePixels + threadIdx.x] = {color[0], color[1], color[2], transmittance};
    if (threadIdx.x == 0) bucket_tiles[bucket] = tile;
  };
  walk_tile({screen, starts, splats}, strip, transmittance, snapshot, [&](const Entry& e) {
    const float weight = blend_weight(e.splat.alpha(pixel.x, pixel.y), transmittance);
    for (int c = 0; c < 3; ++c) color[c] += weight * e.splat.color[c];
  });
  if (pixel.inside)
    for (int c = 0; c < 3; ++c)
      image[pixel.offset + c] = color[c] + abs(transmittance) * background.channel[c];
}

template <Variant V>
NC_INLINE void retrace_tile(const TileList& list, const Strip& strip, const float* image,
                            const float* d_image, int threshold, float* sums) {
  const Pixel pixel(strip, blockIdx.x, warp_number());
  float transmittance = pixel.initial_transmittance(), d_pixel[3] = {}, behind = 0.0f;
  if (pixel.inside) {
    for (int c = 0; c < 3; ++c) d_pixel[c] = d_image[pixel.offset + c];
    behind = dot3<float>(image + pixel.offset, d_pixel);
  }
  if (!is_scored(d_pixel)) transmittance = -1.0f;
  const auto address = [=](unsigned splat, int i) {
    return sums + i64(splat) * screen::kColumns + i;
  };
  const auto visit = [&](const Entry& entry) {
    const float alpha = entry.splat.alpha(pixel.x, pixel.y);
    const float weight = blend_weight(alpha, transmittance);
    const unsigned adding = __ballot_sync(kAllLanes, weight > 0.0f);
    if (!adding) return;
    BlendSums<float> own;
    own.add(entry.splat, pixel.x, pixel.y, alpha, weight, d_pixel, behind);
    accumulate<V, true>(adding, entry.number, own.sum, threshold, address);
  };
  walk_tile(list, strip, transmittance, [](int) {}, visit);
}

// A kernel each, so that each gets the registers that it needs.
NC_KERNEL(256)
blend_backward_atomic(const float4* screen, const int* starts, const int* splats, Strip strip,
                      const float* image, const float* d_image, int threshold, float* sums) {
  retrace_tile<kAtomic>({screen, starts, splats}, strip, image, d_image, threshold, sums);
}

NC_KERNEL(256)
blend_backward_serialized(const float4* screen, const int* starts, const int* splats, Strip strip,
                          const float* image, const float* d_image, int threshold, float* sums) {
  retrace_tile<kSerialized>({screen, starts, splats}, strip, image, d_image, threshold, sums);
}

NC_KERNEL(256)
blend_backward_butterfly(const float4* screen, const int* starts, const int* splats, Strip strip,
                         const float* image, const float* d_image, int threshold, float* sums) {
  retrace_tile<kButterfly>({screen, starts, splats}, strip, image, d_image, threshold, sums);
}

NC_KERNEL(256) finish_blend_gradients(const float4* screen, i64 count, float4* sums) {
  const i64 i = thread_number();
  if (i >= count) return;
  ScreenRow total(sums, i);
  if (!(total.column[screen::kWeight] > 0.0f)) return;
  finish_blend_gradient(ScreenRow(screen, i).column, total.column);
  store_row<screen::kColumns>(total.column, sums + i * (screen::kColumns / 4));
}

}  // namespace nc
