// What the passes over a tile's sorted splats share.
#pragma once

#include "batch.h"
#include "threads.h"

namespace nc {

constexpr size_t kItemsBetweenChecks = 4 * kBlocks;  // for blocks that have become opaque

// Calls visit(block, the place in it of a row's first pixel, its index in the image, the count)
// for the rows of a tile's blocks.
template <class Visit>
NC_INLINE void for_each_run(const Tiles& tiles, int tile, const Visit& visit) {
  const int left = tiles.left(tile), top = tiles.top(tile);
  const unsigned width = std::min(kTileSide, tiles.width - left);
  const unsigned height = std::min(kTileSide, tiles.end_row - top);
  for (unsigned y = 0; y < height; ++y) {
    const int64_t row = int64_t(top - tiles.first_row + y) * tiles.width + left;
    const auto run = [&](unsigned x, unsigned count) {
      visit(y / kBlockSide * kBlocksAcross + x / kBlockSide, y % kBlockSide * kBlockSide, row + x,
            count);
    };
    for (unsigned x = 0; x + kBlockSide <= width; x += kBlockSide) run(x, kBlockSide);
    if (width % kBlockSide) run(width - width % kBlockSide, width % kBlockSide);
  }
}

NC_INLINE float* pixels_of(Block& block) { return reinterpret_cast<float*>(block); }

// A splat's share of each pixel; moves the transmittance on. That of a finished pixel is zero.
NC_INLINE Vec share_of(Vec alpha, Vec& transmittance, Mask& open) {
  const Vec weight = transmittance * alpha, after = transmittance - weight;
  open = after >= kMinTransmittance;
  transmittance = select(open, after, 0.0f);
  return select(open, weight, 0.0f);
}

// For a splat a lane, the blocks that hold a pixel centre of its ellipse: two halves of a mask.
NC_INLINE void covered_blocks(const Vec* row, float left, float top, Bits (&halves)[2]) {
  Footprint<Vec> footprint(row);
  footprint.x -= left;
  footprint.y -= top;
  const auto bit_at = [](Vec block) {
    return (Bits{} + 1u) << Bits(truncate(min(max(block, 0.0f), float(kBlocksAcross))));
  };
  halves[0] = halves[1] = Bits{};
#pragma GCC unroll 8
  for (int band = 0; band < kBlocksAcross; ++band) {
    Vec from, to;
    footprint.span(band * kBlockSide + 0.5f, (band + 1) * kBlockSide - 0.5f, from, to);
    const Bits before = bit_at((from + 0.5f) * (1.0f / kBlockSide)) - 1u;
    const Bits through = bit_at((to - 0.5f) * (1.0f / kBlockSide) + 1.0f) - 1u;
    halves[band / 4] |= (through & ~before) << (band % 4 * kBlocksAcross);
  }
}

// For each splat of the batch, those of the `open` blocks that it covers.
NC_INLINE void find_blocks(const Batch& batch, const Tiles& tiles, int tile, uint64_t open,
                           uint64_t* masks) {
  Bits halves[2];
  covered_blocks(batch.row, float(tiles.left(tile)), float(tiles.top(tile)), halves);
  for (int lane = 0; lane < batch.splat_count; ++lane)
    masks[lane] = (halves[0][lane] | uint64_t(halves[1][lane]) << 32) & open;
}

// The blocks in which some pixel has more transmittance than this.
template <class Pixels>
NC_INLINE uint64_t open_blocks(const Pixels* pixels, float least) {
  uint64_t open = 0;
  for (int block = kBlocks - 1; block >= 0; --block) {
    Vec most = pixels[block].transmittance[0];
    for (int v = 1; v < kBlockVectors; ++v) most = max(most, pixels[block].transmittance[v]);
    open = 2 * open + any(most > least);
  }
  return open;
}

template <int Count, int From = 0>
NC_INLINE void store_sums(const Vec* sums, float* to) {
  constexpr int kHere = std::min(kLanes, Count - From);
  store_first<kHere>(sum_each<kHere>(sums + From), to + From);
  if constexpr (From + kLanes < Count) store_sums<Count, From + kLanes>(sums, to);
}

// Where each pair's sums wait to be added up in a fixed order. Atomics would not be repeatable.
struct PairSums {
  float* sums;
  uint8_t* filled;
};

inline PairSums empty_pair_sums(int64_t pairs, int columns) {
  static thread_local Buffer<float> sums;
  static thread_local Buffer<uint8_t> filled;
  std::fill_n(filled.reserve(pairs), pairs, 0);
  return {sums.reserve(pairs * columns), filled.data()};
}

// Calls take(splat, its gradient), which has Sums columns.
template <int Sums, class Take>
void add_up_pairs(const float* projected, const Tiles& tiles, PairSums pairs, const Take& take) {
  run_ranges(tiles.splat_count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t splat = begin; splat < end; ++splat) {
      float total[Sums] = {};
      for (int64_t slot = tiles.first_slot[splat]; slot < tiles.first_slot[splat + 1]; ++slot)
        if (pairs.filled[slot])
          for (int i = 0; i < Sums; ++i) total[i] += pairs.sums[slot * Sums + i];
      if (total[projected::kWeight] > 0.0f)
        finish_blend_gradient(projected + splat * projected::kColumns, total);
      take(splat, total);
    }
  });
}

}  // namespace nc
