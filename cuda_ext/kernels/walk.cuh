// Walking a tile's splats front to back, a pixel a thread. A block loads them in batches; each warp
// visits only those that touch its patch.
#pragma once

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
  const float4* projected;
  const Span* lists;  // of each tile
  const int* splats;  // of each pair
};

// Calls enter(bucket of this tile) before each 32 splats, and visit(entry) with the whole warp for
// the splats that may matter to it. Ends once no `transmittance` of the block is positive.
template <class Enter, class Visit>
NC_INLINE void walk_tile(const TileList& list, const Strip& strip, const float& transmittance,
                         const Enter& enter, const Visit& visit) {
  NC_SHARED(Batch, batch);
  const int tile = blockIdx.x, begin = list.lists[tile].begin, end = list.lists[tile].end;
  for (int at = begin; at < end; at += kTilePixels) {
    // Also keeps the batch until every warp is through with it.
    if (!__syncthreads_or(transmittance > 0.0f)) break;
    unsigned patches = 0;
    if (const int own = at + threadIdx.x; own < end) {
      const int number = list.splats[own];
      const ProjectedSplat row(list.projected, number);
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

}  // namespace nc
