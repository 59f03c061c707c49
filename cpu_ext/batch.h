// A tile's splats, a vector's worth at a time, and their alphas over its blocks.
//
// Alpha takes a long chain of dependent operations, and needs no pixel state. Computed inside the
// blend's loop, it fills the processor's window and leaves most of its units idle. So a batch lists
// its (splat, block) items, and computes their alphas ahead in a loop of their own.
#pragma once

#include "maths.h"
#include "tiles.h"
#include "transpose.h"

namespace nc {

// The pixel centres of a tile's blocks, in the whole image's coordinates so that no rounding
// depends on where the tile lies.
class BlockCenters {
 public:
  BlockCenters(const Tiles& tiles, int tile) {
    for (int i = 0; i < kBlocksAcross; ++i) {
      x_[i] = to_float(lane_numbers() % kBlockWidth + (tiles.left(tile) + i * kBlockWidth)) + 0.5f;
      y_[i] = to_float(lane_numbers() / kBlockWidth + (tiles.top(tile) + i * kBlockHeight)) + 0.5f;
    }
  }
  NC_INLINE Vec x(size_t block) const { return x_[block % kBlocksAcross]; }
  NC_INLINE Vec y(size_t block) const { return y_[block / kBlocksAcross]; }

 private:
  Vec x_[kBlocksAcross], y_[kBlocksAcross];
};

// The positions of the set bits of each byte.
struct BitPositions {
  alignas(16) uint16_t of[256][8] = {};
  uint8_t count[256] = {};

  constexpr BitPositions() {
    for (int byte = 0; byte < 256; ++byte)
      for (uint16_t bit = 0; bit < 8; ++bit)
        if (byte >> bit & 1) of[byte][count[byte]++] = bit;
  }
};
inline constexpr BitPositions kBitPositions;

class Batch {
 public:
  static constexpr int kAhead = kBlocks;  // so that one round of alphas covers any one splat

  int splat_count;
  Vec row[screen::kColumns];  // a splat a lane
  int first_item[kLanes + 1];

  // Takes the pairs from `at` on, stopping at `end`.
  NC_INLINE void load(const float* screen, const Tiles& tiles, int64_t at, int64_t end) {
    splat_count = int(std::min<int64_t>(kLanes, end - at));
    Rows(screen, screen::kColumns, splat_count, [&](int lane) {
      return tiles.pairs[at + lane].splat;
    }).load<screen::kColumns>(row);
    for (int64_t next = at + kLanes; next < std::min(end, at + 2 * kLanes); ++next) {
      const float* coming = screen + int64_t(tiles.pairs[next].splat) * screen::kColumns;
      __builtin_prefetch(coming);
      __builtin_prefetch(coming + screen::kColumns - 1);
    }
    splats_ = BlendSplat<Vec>::from_row(row);
  }

  // Lists the items, given each splat's mask of blocks. It takes no branch that could be missed.
  NC_INLINE void list_items(const uint64_t* masks) {
    typedef uint16_t Eight __attribute__((vector_size(16)));
    size_t count = 0;
    Eight base{};
    for (int lane = 0; lane < splat_count; ++lane) {
      first_item[lane] = int(count);
      const uint64_t mask = masks[lane];
#pragma GCC unroll 8
      for (int band = 0; band < kBlocksAcross; ++band, base += kBlocksAcross) {
        const uint8_t byte = uint8_t(mask >> band * kBlocksAcross);
        Eight listed;
        std::memcpy(&listed, kBitPositions.of[byte], sizeof listed);
        listed += base;
        std::memcpy(items_ + count, &listed, sizeof listed);
        count += kBitPositions.count[byte];
      }
    }
    first_item[splat_count] = int(count);
    computed_ = 0;
  }

  // Computes the next kAhead alphas, overwriting those from before the previous round.
  NC_INLINE void compute_alphas(const BlockCenters& centers) {
    const size_t end = std::min(item_count(), computed_ + kAhead);
    for (size_t i = computed_; i < end; ++i)
      alphas_[i % (2 * kAhead)] = splat(lane(i)).alpha(centers.x(block(i)), centers.y(block(i)));
    computed_ = int(end);
  }

  NC_INLINE int item_count() const { return first_item[splat_count]; }
  NC_INLINE int computed() const { return computed_; }
  NC_INLINE size_t lane(size_t item) const { return items_[item] / kBlocks; }
  NC_INLINE size_t block(size_t item) const { return items_[item] % kBlocks; }
  NC_INLINE Vec alpha(size_t item) const { return alphas_[item % (2 * kAhead)]; }

  // One splat in every lane.
  NC_INLINE BlendSplat<Vec> splat(size_t lane) const {
    const auto all = [lane](const Vec& column) { return Vec(column.v[lane]); };
    const BlendSplat<Vec>& s = splats_;
    return {all(s.x),
            all(s.y),
            all(s.xx),
            all(s.xy),
            all(s.yy),
            all(s.log2_opacity),
            {all(s.color[0]), all(s.color[1]), all(s.color[2])}};
  }

 private:
  BlendSplat<Vec> splats_;
  Vec alphas_[2 * kAhead];
  uint16_t items_[kLanes * kBlocks + 8];  // lane * kBlocks + block
  int computed_;
};

}  // namespace nc
