// Which splats touch which part of the image.
//
// A block is 4 x 4 pixels, which wastes far fewer lanes on small splats than a row does. A tile is
// 8 x 8 blocks: a 64-bit mask names any set of them.
#pragma once

#include <vector>

#include "buffer.h"
#include "simd.h"

namespace nc {

constexpr int kBlockSide = 4, kBlockVectors = kBlockSide * kBlockSide / kLanes;
constexpr int kBlocksAcross = 8, kBlocks = kBlocksAcross * kBlocksAcross;
constexpr int kTileSide = kBlocksAcross * kBlockSide;

// A splat in a tile.
struct Pair {
  uint32_t depth;  // a positive float's bits, which sort as it does
  uint32_t splat;
  uint32_t slot;  // a splat's pairs have consecutive slots, where their gradients wait to be summed
};

struct Tiles {
  int width, first_row, end_row;
  int across, down;
  int64_t splat_count, pair_count;

  std::vector<int64_t> start;   // of each tile's pairs, and the end of the last
  std::vector<int> by_cost;     // the tiles, fullest first
  Buffer<Pair> pairs;           // by tile; by depth too after sort_by_depth
  Buffer<uint32_t> first_slot;  // of each splat, and the end of the last

  // Left by the blend for its backward pass. They are the same whichever channels it blends.
  bool sorted = false;
  Buffer<uint64_t> blended_blocks;   // of each pair
  std::vector<int64_t> blended_end;  // of each tile: the pairs from here on were hidden

  Tiles(const float* projected, int64_t splats, int width, int first_row, int end_row);

  int count() const { return across * down; }
  int left(int tile) const { return tile % across * kTileSide; }
  int top(int tile) const { return first_row + tile / across * kTileSide; }

  // Splats at one depth stay in the order of their rows.
  void sort_by_depth(int tile);
};

}  // namespace nc
