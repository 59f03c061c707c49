// Blending, a tile a task. Each splat visits only the blocks that its ellipse covers and that are
// not yet opaque; the backward pass visits only those in which it was seen.
#include "kernels.h"
#include "threads.h"
#include "transpose.h"

namespace nc {
namespace {

// The pixel centres of a tile's blocks, in the whole image's coordinates so that no rounding
// depends on where the tile lies.
struct BlockCenters {
  Vec x[kBlocksAcross], y[kBlocksAcross];

  BlockCenters(const Tiles& tiles, int tile) {
    for (int i = 0; i < kBlocksAcross; ++i) {
      x[i] = to_float(lane_numbers() % kBlockWidth + (tiles.left(tile) + i * kBlockWidth)) + 0.5f;
      y[i] = to_float(lane_numbers() / kBlockWidth + (tiles.top(tile) + i * kBlockHeight)) + 0.5f;
    }
  }
};

// Calls visit(block, lane, the pixel's offset in the image) for a tile's pixels.
template <class Visit>
NC_INLINE void for_each_pixel(const Tiles& tiles, int tile, const Visit& visit) {
  const int left = tiles.left(tile), top = tiles.top(tile);
  const unsigned width = std::min(kTileWidth, tiles.width - left);
  const unsigned height = std::min(kTileHeight, tiles.end_row - top);
  for (unsigned y = 0; y < height; ++y) {
    const int64_t row = (int64_t(top - tiles.first_row + y) * tiles.width + left) * 3;
    for (unsigned x = 0; x < width; ++x)
      visit(y / kBlockHeight * kBlocksAcross + x / kBlockWidth,
            y % kBlockHeight * kBlockWidth + x % kBlockWidth, row + 3 * x);
  }
}

// Pixels past the image's edge start out finished.
NC_INLINE Vec initial_transmittance(const Tiles& tiles, const BlockCenters& centers,
                                    unsigned block) {
  const Mask inside = (centers.x[block % kBlocksAcross] < float(tiles.width)) &
                      (centers.y[block / kBlocksAcross] < float(tiles.end_row));
  return select(inside, 1.0f, -1.0f);
}

// For a splat a lane, the blocks that hold a pixel centre of its ellipse: two halves of a mask.
NC_INLINE void covered_blocks(const Rows<const float>& rows, float left, float top,
                              Bits (&halves)[2]) {
  Vec row[screen::kColumns];
  rows.load<screen::kColumns>(row);
  row[screen::kX] -= left;
  row[screen::kY] -= top;
  const Footprint<Vec> footprint(row);
  const auto bit_at = [](Vec block) {
    return (Bits{} + 1u) << Bits(truncate(min(max(block, 0.0f), float(kBlocksAcross))));
  };
  halves[0] = halves[1] = Bits{};
#pragma GCC unroll 8
  for (int band = 0; band < kBlocksAcross; ++band) {
    Vec from, to;
    footprint.span(band * kBlockHeight + 0.5f, (band + 1) * kBlockHeight - 0.5f, from, to);
    const Bits before = bit_at((from + 0.5f) * (1.0f / kBlockWidth)) - 1u;
    const Bits through = bit_at((to - 0.5f) * (1.0f / kBlockWidth) + 1.0f) - 1u;
    halves[band / 4] |= (through & ~before) << (band % 4 * kBlocksAcross);
  }
}

void blend_tile(const float* screen, Tiles& tiles, int tile, Color background, float* image) {
  struct {
    Vec transmittance, color[3];
  } pixels[kBlocks];
  const BlockCenters centers(tiles, tile);
  for (unsigned block = 0; block < kBlocks; ++block)
    pixels[block] = {initial_transmittance(tiles, centers, block), {0.0f, 0.0f, 0.0f}};
  const auto still_open = [&](uint64_t blocks) {
    uint64_t open = 0;
    for (; blocks; blocks &= blocks - 1)
      if (any(pixels[__builtin_ctzll(blocks)].transmittance > 0.0f)) open |= blocks & -blocks;
    return open;
  };

  tiles.sort_by_depth(tile);
  const float left = float(tiles.left(tile)), top = float(tiles.top(tile));
  const int64_t end = tiles.start[tile + 1];
  int64_t at = tiles.start[tile];
  for (uint64_t open = still_open(~uint64_t(0)); open && at < end;) {
    const Rows rows(screen, screen::kColumns, int(std::min<int64_t>(kLanes, end - at)),
                    [&](int lane) { return tiles.pairs[at + lane].splat; });
    for (int64_t next = at + kLanes; next < std::min(end, at + 2 * kLanes); ++next)
      __builtin_prefetch(screen + int64_t(tiles.pairs[next].splat) * screen::kColumns + 6);
    Bits halves[2];
    covered_blocks(rows, left, top, halves);

    uint64_t changed = 0;
    for (int lane = 0; lane < rows.count; ++lane, ++at) {
      const uint64_t blocks = (halves[0][lane] | uint64_t(halves[1][lane]) << 32) & open;
      tiles.blended_blocks[at] = blocks;
      changed |= blocks;
      const float* row = rows.row[lane];
      const BlendSplat<Vec> splat(row);
      const Vec x = row[screen::kX], y = row[screen::kY];
      for (uint64_t rest = blocks; rest; rest &= rest - 1) {
        const unsigned block = __builtin_ctzll(rest);
        auto& pixel = pixels[block];
        const Coverage<Vec> coverage(splat, x - centers.x[block % kBlocksAcross],
                                     y - centers.y[block / kBlocksAcross], pixel.transmittance);
        for (int c = 0; c < 3; ++c) pixel.color[c] += coverage.weight * splat.color[c];
      }
    }
    open = (open & ~changed) | still_open(changed);
  }
  tiles.blended_end[tile] = at;

  for (auto& pixel : pixels)
    for (int c = 0; c < 3; ++c) pixel.color[c] += abs(pixel.transmittance) * background[c];
  for_each_pixel(tiles, tile, [&](unsigned block, unsigned lane, int64_t offset) {
    for (int c = 0; c < 3; ++c) image[offset + c] = pixels[block].color[c].v[lane];
  });
}

template <int From = 0>
NC_INLINE void store_sums(const Vec* sums, float* to) {
  constexpr int kHere = std::min(kLanes, screen::kColumns - From);
  store_first<kHere>(sum_each<kHere>(sums + From), to + From);
  if constexpr (From + kLanes < screen::kColumns) store_sums<From + kLanes>(sums, to);
}

// Where each pair's sums wait to be added up in a fixed order. Atomics would not be repeatable.
struct PairSums {
  float* sums;
  uint8_t* filled;
};

void blend_tile_backward(const float* screen, const Tiles& tiles, int tile, const float* image,
                         const float* d_image, PairSums out) {
  const int64_t begin = tiles.start[tile], end = tiles.blended_end[tile];
  if (begin == end) return;
  struct {
    Vec transmittance, behind, gradient[3];
  } pixels[kBlocks];
  const BlockCenters centers(tiles, tile);
  for (unsigned block = 0; block < kBlocks; ++block)
    pixels[block] = {initial_transmittance(tiles, centers, block), 0.0f, {0.0f, 0.0f, 0.0f}};
  for_each_pixel(tiles, tile, [&](unsigned block, unsigned lane, int64_t offset) {
    for (int c = 0; c < 3; ++c) pixels[block].gradient[c].v[lane] = d_image[offset + c];
    pixels[block].behind.v[lane] = dot3(image + offset, d_image + offset);
  });

  for (int64_t at = begin; at < end; ++at) {
    const Pair& ahead = tiles.pairs[std::min(at + 8, end - 1)];
    __builtin_prefetch(screen + int64_t(ahead.splat) * screen::kColumns + 4);
    __builtin_prefetch(out.sums + int64_t(ahead.slot) * screen::kColumns + 6, 1);
    uint64_t rest = tiles.blended_blocks[at];
    if (!rest) continue;
    const Pair& pair = tiles.pairs[at];
    const float* row = screen + int64_t(pair.splat) * screen::kColumns;
    const BlendSplat<Vec> splat(row);
    const Vec x = row[screen::kX], y = row[screen::kY];
    BlendSums<Vec> sums;
    for (; rest; rest &= rest - 1) {
      const unsigned block = __builtin_ctzll(rest);
      auto& pixel = pixels[block];
      const Vec dx = x - centers.x[block % kBlocksAcross],
                dy = y - centers.y[block / kBlocksAcross];
      const Coverage<Vec> coverage(splat, dx, dy, pixel.transmittance);
      sums.add(splat, coverage, dx, dy, pixel.gradient, pixel.behind);
    }
    store_sums(sums.sum, out.sums + int64_t(pair.slot) * screen::kColumns);
    out.filled[pair.slot] = 1;
  }
}

void sum_pairs(const float* screen, const Tiles& tiles, PairSums in, int64_t splat,
               float* d_screen) {
  float total[screen::kColumns] = {};
  for (int64_t slot = tiles.first_slot[splat]; slot < tiles.first_slot[splat + 1]; ++slot)
    if (in.filled[slot])
      for (int i = 0; i < screen::kColumns; ++i) total[i] += in.sums[slot * screen::kColumns + i];
  if (total[screen::kWeight] > 0.0f)
    finish_blend_gradient(screen + splat * screen::kColumns, total);
  std::copy_n(total, screen::kColumns, d_screen + splat * screen::kColumns);
}

}  // namespace

void blend(const float* screen, Tiles& tiles, Color background, float* image) {
  tiles.blended_blocks.reserve(tiles.pair_count);
  tiles.blended_end.resize(tiles.count());
  run_tasks(tiles.count(),
            [&](int64_t i) { blend_tile(screen, tiles, tiles.by_cost[i], background, image); });
}

void blend_backward(const float* screen, const Tiles& tiles, const float* image,
                    const float* d_image, float* d_screen) {
  static thread_local Buffer<float> sums;
  static thread_local Buffer<uint8_t> filled;
  const PairSums pairs{sums.reserve(tiles.pair_count * screen::kColumns),
                       filled.reserve(tiles.pair_count)};
  std::fill_n(pairs.filled, tiles.pair_count, 0);
  run_tasks(tiles.count(), [&](int64_t i) {
    blend_tile_backward(screen, tiles, tiles.by_cost[i], image, d_image, pairs);
  });
  run_ranges(tiles.splat_count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t splat = begin; splat < end; ++splat)
      sum_pairs(screen, tiles, pairs, splat, d_screen);
  });
}

}  // namespace nc
