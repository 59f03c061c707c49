// The blend's backward pass with a splat a lane (Mallick et al., 2024). A warp takes one bucket,
// and the tile's pixels pass through its lanes in a pipeline. Sums stay in registers, so atomics
// are needed only once for each splat and tile.
#include "strip.cuh"

namespace nc {

constexpr int kWarps = 4;

// The pixels of two patches: the one that is entering the pipeline, and the one that is leaving.
struct Ring {
  float x[2 * kWarp], y[2 * kWarp], gradient[3][2 * kWarp];
  float transmittance[kWarp], behind[kWarp];  // of those entering
};

struct Rings {
  Ring of_warp[kWarps];
};

NC_KERNEL(128)
blend_backward_bucketed(const float4* projected, const Span* lists, const int* splats, Strip strip,
                        const float* image, const float* d_image, const float4* snapshots,
                        const int* bucket_tiles, i64 buckets, float4* sums) {
  NC_SHARED(Rings, rings);
  Ring& ring = rings.of_warp[warp_number()];
  const i64 bucket = thread_number() / kWarp;
  const int tile = bucket < buckets ? bucket_tiles[bucket] : -1, lane = lane_number();
  if (tile < 0) return;  // a gap, or hidden

  const int at = lists[tile].begin + int(bucket - first_bucket(lists, tile)) * kWarp + lane;
  const bool present = at < lists[tile].end;
  const int number = splats[present ? at : lists[tile].begin];
  const ProjectedSplat row(projected, number);
  const auto splat = BlendSplat<float>::from_row(row.column);
  const unsigned patches = present ? covered_patches(row, strip, tile) : 0;

  BlendSums<float> own;
  float transmittance = -1.0f, behind = 0.0f;
  int entered = 0;  // pixels
  // A last patch of finished pixels pushes the others out.
  for (int patch = 0; patch <= kPatches; ++patch) {
    const Pixel pixel(strip, tile, patch);
    float4 before = {0.0f, 0.0f, 0.0f, -1.0f};
    if (patch < kPatches) {
      if (!__any_sync(kAllLanes, patches >> patch & 1)) continue;
      before = snapshots[bucket * kTilePixels + patch * kWarp + lane];
      if (!__any_sync(kAllLanes, before.w > 0.0f)) continue;
    } else if (entered == 0) {
      return;
    }

    float d_pixel[3] = {}, rest[3] = {before.x, before.y, before.z};
    if (before.w > 0.0f)
      for (int c = 0; c < 3; ++c) {
        d_pixel[c] = d_image[3 * pixel.index + c];
        rest[c] = image[3 * pixel.index + c] - rest[c];
      }
    __syncwarp();
    const int place = (entered + lane) % (2 * kWarp);
    ring.x[place] = pixel.x, ring.y[place] = pixel.y;
    for (int c = 0; c < 3; ++c) ring.gradient[c][place] = d_pixel[c];
    ring.transmittance[lane] = is_scored(d_pixel) ? before.w : -1.0f;
    ring.behind[lane] = dot3(rest, d_pixel);
    __syncwarp();

    for (int step = 0; step < kWarp; ++step, ++entered) {
      transmittance = __shfl_up_sync(kAllLanes, transmittance, 1);
      behind = __shfl_up_sync(kAllLanes, behind, 1);
      if (lane == 0) transmittance = ring.transmittance[step], behind = ring.behind[step];
      if (!present || !(transmittance > 0.0f)) continue;
      const int from = (entered - lane) % (2 * kWarp);
      const float x = ring.x[from], y = ring.y[from], alpha = splat.alpha(x, y);
      const float weight = blend_weight(alpha, transmittance);
      if (!(weight > 0.0f)) continue;
      for (int c = 0; c < 3; ++c) d_pixel[c] = ring.gradient[c][from];
      own.add(splat, x, y, alpha, weight, d_pixel, behind);
    }
  }
  if (own.sum[projected::kWeight] > 0.0f)
    for (int i = 0; i < projected::kColumns; i += 4)
      add_vector<4>(reinterpret_cast<float*>(sums) + i64(number) * projected::kColumns + i,
                    own.sum + i);
}

}  // namespace nc
