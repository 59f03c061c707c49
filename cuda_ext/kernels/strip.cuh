// The tiles of some rows of an image. A tile is a block's pixels, and a patch a warp's.
#pragma once

#include "device.cuh"

namespace nc {

constexpr int kTilePixels = kTile * kTile;
constexpr int kPatchWidth = 8, kPatchHeight = 4, kPatches = kTilePixels / kWarp;
constexpr int kPatchesAcross = kTile / kPatchWidth;

struct Strip {
  int width, first_row, end_row;
  int across, down;  // tiles

  NC_INLINE int left(int tile) const { return tile % across * kTile; }
  NC_INLINE int top(int tile) const { return first_row + tile / across * kTile; }
};

// Where a tile's list lies among the pairs. A gap may follow it.
struct alignas(8) Span {
  int begin, end;
};

struct ProjectedSplat {
  float column[projected::kColumns];

  NC_INLINE ProjectedSplat(const float4* projected, i64 splat) {
    load_row<projected::kColumns>(projected + splat * (projected::kColumns / 4), column);
  }
};

// This lane's pixel of a patch.
struct Pixel {
  float x, y;
  bool inside;
  i64 index;  // in the strip's image

  NC_INLINE Pixel(const Strip& strip, int tile, int patch) {
    const int lane = lane_number();
    const int column = strip.left(tile) + patch % kPatchesAcross * kPatchWidth + lane % kPatchWidth;
    const int row = strip.top(tile) + patch / kPatchesAcross * kPatchHeight + lane / kPatchWidth;
    x = column + 0.5f, y = row + 0.5f;
    inside = column < strip.width && row < strip.end_row;
    index = i64(row - strip.first_row) * strip.width + column;
  }

  // Pixels past the edge start out finished.
  NC_INLINE float initial_transmittance() const { return inside ? 1.0f : -1.0f; }
};

// A bit for each patch that holds a pixel centre of the splat's ellipse.
NC_INLINE unsigned covered_patches(const ProjectedSplat& row, const Strip& strip, int tile) {
  Footprint<float> footprint(row.column);
  footprint.x -= strip.left(tile);
  footprint.y -= strip.top(tile);
  unsigned patches = 0;
#pragma unroll
  for (int band = 0; band < kTile / kPatchHeight; ++band) {
    float left, right;
    footprint.span(band * kPatchHeight + 0.5f, (band + 1) * kPatchHeight - 0.5f, left, right);
    const Cells cells = cells_between(left, right, kPatchWidth, kPatchesAcross);
    patches |= (((1u << cells.end) - 1) & ~((1u << cells.begin) - 1)) << band * kPatchesAcross;
  }
  return patches;
}

// A bucket is 32 consecutive splats of a tile. Leaving a gap for each tile spares a scan.
NC_INLINE int first_bucket(const Span* lists, int tile) { return lists[tile].begin / kWarp + tile; }

}  // namespace nc
