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

// A number for each pixel of a block, from the top. The lanes of all its vectors have the same x.
using Block = Vec[kBlockVectors];

// One splat over one block. Each field is stored as the loops need it, which spares them shifts.
struct Item {
  uint8_t column, band;  // of the block, times kItemScale
  uint8_t lane, block;
};
constexpr int kItemScale = sizeof(Vec) / 8;

// The pixel centres of a tile's blocks, in the whole image's coordinates so that no rounding
// depends on where the tile lies.
class BlockCenters {
 public:
  BlockCenters(const Tiles& tiles, int tile) {
    for (int i = 0; i < kBlocksAcross; ++i) {
      x_[i] = to_float(lane_numbers() % kBlockSide + (tiles.left(tile) + i * kBlockSide)) + 0.5f;
      for (int v = 0; v < kBlockVectors; ++v) {
        const Ints rows = (lane_numbers() + v * kLanes) / kBlockSide;
        y_[v][i] = to_float(rows + (tiles.top(tile) + i * kBlockSide)) + 0.5f;
      }
    }
  }
  NC_INLINE Vec x(const Item& item) const { return at(x_, item.column); }
  NC_INLINE Vec y(const Item& item, int v) const { return at(y_[v], item.band); }

  NC_INLINE Mask inside(const Tiles& tiles, int block, int v) const {
    return (x_[block % kBlocksAcross] < float(tiles.width)) &
           (y_[v][block / kBlocksAcross] < float(tiles.end_row));
  }

 private:
  NC_INLINE static Vec at(const Vec* list, size_t scaled) {
    return *reinterpret_cast<const Vec*>(reinterpret_cast<const char*>(list) + 8 * scaled);
  }

  Vec x_[kBlocksAcross], y_[kBlockVectors][kBlocksAcross];
};

// For each byte of a mask: the items of its set bits, as if in the first band and lane.
struct BandItems {
  alignas(32) Item of[256][kBlocksAcross] = {};
  uint8_t count[256] = {};

  constexpr BandItems() {
    for (int byte = 0; byte < 256; ++byte)
      for (uint8_t bit = 0; bit < kBlocksAcross; ++bit)
        if (byte >> bit & 1) of[byte][count[byte]++] = {uint8_t(bit * kItemScale), 0, 0, bit};
  }
};
inline constexpr BandItems kBandItems;

class Batch {
 public:
  static constexpr int kAhead = kBlocks;  // so that one round of alphas covers any one splat

  int splat_count;
  Vec row[projected::kColumns];  // a splat a lane
  BlendSplat<Vec> splats;
  int first_item[kLanes + 1];
  Item items[kLanes * kBlocks + kBlocksAcross];
  Block alphas[kAhead] = {};

  // Takes the pairs from `at` on, stopping at `end`.
  NC_INLINE void load(const float* projected, const Tiles& tiles, int64_t at, int64_t end) {
    splat_count = int(std::min<int64_t>(kLanes, end - at));
    Rows(projected, projected::kColumns, splat_count, [&](int lane) {
      return tiles.pairs[at + lane].splat;
    }).load<projected::kColumns>(row);
    for (int64_t next = at + kLanes; next < std::min(end, at + 2 * kLanes); ++next) {
      const float* coming = projected + int64_t(tiles.pairs[next].splat) * projected::kColumns;
      __builtin_prefetch(coming);
      __builtin_prefetch(coming + projected::kColumns - 1);
    }
    splats = BlendSplat<Vec>::from_row(row);
  }

  // Lists the items, given each splat's mask of blocks. It takes no branch that could be missed.
  NC_INLINE void list_items(const uint64_t* masks) {
    typedef uint32_t Band __attribute__((vector_size(sizeof kBandItems.of[0])));
    constexpr uint32_t kNextBand = kItemScale << 8 | kBlocksAcross << 24;  // as little-endian
    size_t count = 0;
    for (int lane = 0; lane < splat_count; ++lane) {
      first_item[lane] = int(count);
      const uint64_t mask = masks[lane];
      Band base = Band{} + uint32_t(lane << 16);
#pragma GCC unroll 8
      for (int band = 0; band < kBlocksAcross; ++band, base += kNextBand) {
        const uint8_t byte = uint8_t(mask >> band * kBlocksAcross);
        Band listed;
        std::memcpy(&listed, kBandItems.of[byte], sizeof listed);
        listed += base;
        std::memcpy(items + count, &listed, sizeof listed);
        count += kBandItems.count[byte];
      }
    }
    first_item[splat_count] = int(count);
  }

  // Fills `alphas` from its start, for up to kAhead items. Zero where the splat is skipped.
  NC_INLINE void compute_alphas(const BlockCenters& centers, size_t first, size_t end) {
    Block* alpha = alphas;
    for (const Item* item = items + first; item < items + end; ++item, ++alpha) {
      const size_t lane = item->lane;
      const Vec dx = splats.x.v[lane] - centers.x(*item);
      const Vec along_y = splats.xy.v[lane] * dx;
      const Vec along_x = splats.xx.v[lane] * dx * dx + splats.log2_opacity.v[lane];
      const Vec y = splats.y.v[lane], yy = splats.yy.v[lane];
      for (int v = 0; v < kBlockVectors; ++v) {
        const Vec dy = y - centers.y(*item, v);
        (*alpha)[v] = min((yy * dy + along_y) * dy + along_x, kLog2MaxAlpha);
      }
    }
    constexpr int kAtOnce = 4;  // vectors
    Vec* const stop = *alpha;
    for (Vec* at = alphas[0]; at < stop; at += kAtOnce) {
      Vec powers[kAtOnce];
      for (int i = 0; i < kAtOnce; ++i) powers[i] = at[i];
      for (int i = 0; i < kAtOnce; ++i)
        at[i] = select(powers[i] >= kLog2MinAlpha, quick_exp2(powers[i]), 0.0f);
    }
  }

  NC_INLINE size_t item_count() const { return first_item[splat_count]; }
};

}  // namespace nc
