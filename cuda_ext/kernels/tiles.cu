// Binning. Splats are sorted by depth once and their pairs listed in that order, so a stable sort
// on short tile numbers finishes the job. Both sorts, and the scan between, are torch's.
#include "strip.cuh"

namespace nc {

constexpr int kMostTilesAlone = 16;  // a larger splat is listed by its whole warp

// Calls visit(first tile, number of tiles) for each row of tiles that the ellipse crosses.
template <class Visit>
NC_INLINE void for_each_span(const ProjectedSplat& row, const Strip& strip, const Visit& visit) {
  if (!(row.column[projected::kRadiusX] > 0.0f)) return;
  const Footprint<float> footprint(row.column);
  const float y = footprint.y - strip.first_row;
  const Cells down =
      cells_between(y - footprint.radius_y, y + footprint.radius_y, kTile, strip.down);
  for (int tile_row = down.begin; tile_row < down.end; ++tile_row) {
    const float top = float(strip.first_row + tile_row * kTile);
    float left, right;
    footprint.span(top + 0.5f, top + (kTile - 0.5f), left, right);
    const Cells span = cells_between(left, right, kTile, strip.across);
    visit(tile_row * strip.across + span.begin, max(span.end - span.begin, 0));
  }
}

NC_KERNEL(256)
count_tiles(const float4* projected, i64 count, const i64* by_depth, Strip strip, i64* sizes) {
  const i64 i = thread_number();
  if (i >= count) return;
  int size = 0;
  for_each_span(ProjectedSplat(projected, by_depth[i]), strip,
                [&](int, int tiles) { size += tiles; });
  sizes[i] = size;
}

// Tile numbers are 16 bits where they fit, which halves the sort. One of the two is null.
struct PairList {
  short* narrow_tiles;
  int* wide_tiles;
  int* splats;

  NC_INLINE void set(int at, int tile, int splat) const {
    if (narrow_tiles)
      narrow_tiles[at] = short(tile);
    else
      wide_tiles[at] = tile;
    splats[at] = splat;
  }

  // Fills exactly [at, end), even if this kernel rounds an edge differently from count_tiles.
  NC_INLINE void fill(const float4* projected, const Strip& strip, int splat, int at, int end,
                      int worker, int workers) const {
    for_each_span(ProjectedSplat(projected, splat), strip, [&](int first, int tiles) {
      tiles = min(tiles, end - at);
      for (int i = worker; i < tiles; i += workers) set(at + i, first + i, splat);
      at += tiles;
    });
    for (at += worker; at < end; at += workers) set(at, strip.across * strip.down, splat);
  }
};

NC_KERNEL(256)
list_pairs(const float4* projected, i64 count, const i64* by_depth, Strip strip, const i64* ends,
           short* narrow_tiles, int* wide_tiles, int* splats) {
  const PairList pairs{narrow_tiles, wide_tiles, splats};
  const i64 i = thread_number();
  int splat = 0, begin = 0, end = 0;
  if (i < count) splat = int(by_depth[i]), begin = i ? int(ends[i - 1]) : 0, end = int(ends[i]);
  const bool large = end - begin > kMostTilesAlone;
  if (!large && begin < end) pairs.fill(projected, strip, splat, begin, end, 0, 1);
  for (unsigned left = __ballot_sync(kAllLanes, large); left; left &= left - 1) {
    const int owner = lowest_lane(left);
    const int its_splat = __shfl_sync(kAllLanes, splat, owner);
    const int its_begin = __shfl_sync(kAllLanes, begin, owner);
    const int its_end = __shfl_sync(kAllLanes, end, owner);
    pairs.fill(projected, strip, its_splat, its_begin, its_end, lane_number(), kWarp);
  }
}

}  // namespace nc
