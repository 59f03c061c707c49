// Binning: a counting sort of the splat-tile pairs by tile, then a sort of each tile's list by
// depth. A key holds the depth and the splat's number, so no two are equal, and the result does not
// depend on the order in which the atomics were served.
#include "sort.cuh"
#include "strip.cuh"

namespace nc {

// By the tiles of its bounding box, a splat is listed by a thread, a warp or a block.
constexpr int kMostTilesOfThread = 16, kMostTilesOfWarp = 256;

NC_INLINE Cells rows_of(const ProjectedSplat& row, const Strip& strip) {
  const float y = row.column[projected::kY] - strip.first_row;
  const float radius = row.column[projected::kRadiusY];
  return cells_between(y - radius, y + radius, kTile, strip.down);
}

// Zero for a splat that is not visible. Every kernel finds the same, as no product is rounded.
NC_INLINE int tiles_of_box(const float4* projected, i64 count, const Strip& strip) {
  const i64 splat = thread_number();
  if (splat >= count) return 0;
  const ProjectedSplat row(projected, splat);
  const float x = row.column[projected::kX], radius = row.column[projected::kRadiusX];
  if (!(radius > 0.0f)) return 0;
  const Cells down = rows_of(row, strip);
  const Cells across = cells_between(x - radius, x + radius, kTile, strip.across);
  return max(down.end - down.begin, 0) * max(across.end - across.begin, 0);
}

// Calls visit(tile) for the tiles that the ellipse crosses, shared among Down x Across workers.
// `Generous` widens it by more than another kernel's rounding could.
template <bool Generous, int Down, int Across, class Visit>
NC_INLINE void for_each_tile(const ProjectedSplat& row, const Strip& strip, int worker,
                             const Visit& visit) {
  const Footprint<float> footprint(row.column);
  const float margin = Generous ? 0.01f + 0.002f * row.column[projected::kRadiusX] : 0.0f;
  const Cells down = rows_of(row, strip);
  for (int tile_row = down.begin + worker / Across; tile_row < down.end; tile_row += Down) {
    const float top = float(strip.first_row + tile_row * kTile);
    float left, right;
    footprint.span(top + 0.5f, top + (kTile - 0.5f), left, right);
    const Cells across = cells_between(left - margin, right + margin, kTile, strip.across);
    for (int column = across.begin + worker % Across; column < across.end; column += Across)
      visit(tile_row * strip.across + column);
  }
}

// Calls visit(tile, splat, its row) for the pairs of the warp's splats whose `box` is not zero.
template <bool Generous, class Visit>
NC_INLINE void for_each_pair(const float4* projected, const Strip& strip, int box,
                             const Visit& visit) {
  const bool large = box > kMostTilesOfThread;
  if (box && !large) {
    const int splat = int(thread_number());
    const ProjectedSplat row(projected, splat);
    for_each_tile<Generous, 1, 1>(row, strip, 0, [&](int tile) { visit(tile, splat, row); });
  }
  for (unsigned left = __ballot_sync(kAllLanes, large); left; left &= left - 1) {
    const int splat = int(thread_number()) - lane_number() + lowest_lane(left);
    const ProjectedSplat row(projected, splat);
    for_each_tile<Generous, 4, 8>(row, strip, lane_number(),
                                  [&](int tile) { visit(tile, splat, row); });
  }
}

// `lists` starts as zeros, with one more than there are tiles. Each `end` gets the room that its
// tile needs, and the last one the number of `huge` splats.
NC_KERNEL(256)
count_pairs(const float4* projected, i64 count, Strip strip, Span* lists, int* huge) {
  const int box = tiles_of_box(projected, count, strip);
  if (box > kMostTilesOfWarp)
    huge[atomicAdd(&lists[strip.across * strip.down].end, 1)] = int(thread_number());
  for_each_pair<true>(projected, strip, box, [&](int tile, int, const ProjectedSplat&) {
    atomicAdd(&lists[tile].end, 1);
  });
}

NC_INLINE i64 warp_total(i64 value) {
#pragma unroll
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    const unsigned low = __shfl_xor_sync(kAllLanes, unsigned(value), offset);
    value += i64(__shfl_xor_sync(kAllLanes, int(value >> 32), offset)) << 32 | low;
  }
  return value;
}

struct WarpTotals {
  i64 of[kWarp];
};

// One block turns the counts into empty lists, each warp a stretch of the tiles. Where `total`
// exceeds 31 bits, it alone is right.
NC_KERNEL(1024) place_lists(Span* lists, int tiles, i64* total) {
  constexpr int kEach = 4, kStep = kEach * kWarp;  // tiles at once, of a lane and of a warp
  NC_SHARED(WarpTotals, totals);
  const int lane = lane_number(), stretch = (tiles / (kStep * kWarp) + 1) * kStep;
  const int first = warp_number() * stretch, end = min(first + stretch, tiles);
  i64 own = 0;
  for (int tile = first + lane; tile < end; tile += kWarp) own += lists[tile].end;
  own = warp_total(own);
  if (lane == 0) totals.of[warp_number()] = own;
  __syncthreads();

  if (first > tiles) return;
  const i64 before = warp_total(lane < warp_number() ? totals.of[lane] : 0);
  if (lane == 0 && first + stretch > tiles)
    *total = before + own, lists[tiles].begin = int(before + own);
  unsigned carry = unsigned(before);
  for (int step = first; step < end; step += kStep) {
    const int tile = step + kEach * lane;
    unsigned sizes[kEach], sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += sizes[i] = tile + i < end ? lists[tile + i].end : 0;
    unsigned at = warp_scan(sum, carry, [](unsigned a, unsigned b) { return a + b; });
#pragma unroll
    for (int i = 0; i < kEach; at += sizes[i++])
      if (tile + i < end) lists[tile + i] = {int(at), int(at)};
  }
}

// Keys are ordered as the depths, with NaN last, and then as the splats.
NC_INLINE u64 key_of(float depth, int splat) {
  const unsigned bits = __float_as_uint(depth), sign = 1u << 31;
  const unsigned rank = depth != depth ? ~0u : bits > sign ? ~bits : bits | sign;
  return u64(rank) << 32 | unsigned(splat);
}

// Any number of blocks beyond those that the splats need will share the huge ones.
NC_MEDIUM_KERNEL(256)
list_pairs(const float4* projected, i64 count, Strip strip, const int* huge, Span* lists,
           u64* keys) {
  const auto append = [&](int tile, int splat, const ProjectedSplat& row) {
    const int limit = lists[tile + 1].begin, at = atomicAdd(&lists[tile].end, 1);
    if (at < limit) keys[at] = key_of(row.column[projected::kDepth], splat);
  };
  // Unlike counting, this waits for each atomic, so a warp would be far too long over one of these.
  const int huge_count = lists[strip.across * strip.down].end;
  for (int i = blockIdx.x; i < huge_count; i += gridDim.x) {
    const int splat = huge[i];
    const ProjectedSplat row(projected, splat);
    for_each_tile<false, 16, 16>(row, strip, threadIdx.x,
                                 [&](int tile) { append(tile, splat, row); });
  }
  const int box = tiles_of_box(projected, count, strip);
  for_each_pair<false>(projected, strip, box > kMostTilesOfWarp ? 0 : box, append);
}

// A block for each tile. `keys` has room for twice the `pairs`.
NC_MEDIUM_KERNEL(256) sort_lists(Span* lists, u64* keys, i64 pairs, int* splats) {
  const int tile = blockIdx.x, begin = lists[tile].begin;
  const int end = min(lists[tile].end, lists[tile + 1].begin);
  if (threadIdx.x == 0 && end != lists[tile].end) lists[tile].end = end;
  if (begin == end) return;
  const u64* sorted = block_sort(keys + begin, keys + pairs + begin, end - begin);
  for (int i = threadIdx.x; i < end - begin; i += kSortThreads) splats[begin + i] = int(sorted[i]);
}

}  // namespace nc
