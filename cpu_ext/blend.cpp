// Blending, a tile a task. Each splat visits only the blocks that its ellipse covers and that are
// not yet opaque; the backward pass retraces those visits.
#include "batch.h"
#include "kernels.h"
#include "threads.h"

namespace nc {
namespace {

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
  const Mask inside =
      (centers.x(block) < float(tiles.width)) & (centers.y(block) < float(tiles.end_row));
  return select(inside, 1.0f, -1.0f);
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
  Batch batch;
  for (uint64_t open = still_open(~uint64_t(0)); open && at < end; at += batch.splat_count) {
    batch.load(screen, tiles, at, end);
    Bits halves[2];
    covered_blocks(batch.row, left, top, halves);
    uint64_t changed = 0, *masks = &tiles.blended_blocks[at];
    for (int lane = 0; lane < batch.splat_count; ++lane)
      changed |= masks[lane] = (halves[0][lane] | uint64_t(halves[1][lane]) << 32) & open;
    batch.list_items(masks);

    for (size_t item = 0, items = batch.item_count(); item < items;) {
      batch.compute_alphas(centers);
      for (const size_t ready = batch.computed(); item < ready; ++item) {
        auto& pixel = pixels[batch.block(item)];
        const BlendSplat<Vec> splat = batch.splat(batch.lane(item));
        const Vec weight = blend_weight(batch.alpha(item), pixel.transmittance);
        for (int c = 0; c < 3; ++c) pixel.color[c] += weight * splat.color[c];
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

template <bool AbsolutePull>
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
    if (!is_scored(d_image + offset)) pixels[block].transmittance.v[lane] = -1.0f;
  });

  Batch batch;
  for (int64_t at = begin; at < end; at += kLanes) {
    batch.load(screen, tiles, at, end);
    batch.list_items(&tiles.blended_blocks[at]);
    for (int lane = 0; lane < batch.splat_count; ++lane) {
      const size_t first = batch.first_item[lane], last = batch.first_item[lane + 1];
      if (first == last) continue;
      if (int(last) > batch.computed()) batch.compute_alphas(centers);
      const int64_t slot = tiles.pairs[at + lane].slot;
      __builtin_prefetch(out.sums + slot * screen::kColumns, 1);
      const BlendSplat<Vec> splat = batch.splat(lane);
      BlendSums<Vec> sums;
      for (size_t item = first; item < last; ++item) {
        const size_t block = batch.block(item);
        auto& pixel = pixels[block];
        const Vec alpha = batch.alpha(item), weight = blend_weight(alpha, pixel.transmittance);
        sums.add(splat, centers.x(block), centers.y(block), alpha, weight, pixel.gradient,
                 pixel.behind);
      }
      // The compiler then drops the work for them, a sixth of this pass.
      if constexpr (!AbsolutePull) sums.sum[screen::kAbsX] = sums.sum[screen::kAbsY] = 0.0f;
      store_sums(sums.sum, out.sums + slot * screen::kColumns);
      out.filled[slot] = 1;
    }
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
                    const float* d_image, bool absolute_pull, float* d_screen) {
  static thread_local Buffer<float> sums;
  static thread_local Buffer<uint8_t> filled;
  const PairSums pairs{sums.reserve(tiles.pair_count * screen::kColumns),
                       filled.reserve(tiles.pair_count)};
  std::fill_n(pairs.filled, tiles.pair_count, 0);
  const auto retrace = absolute_pull ? blend_tile_backward<true> : blend_tile_backward<false>;
  run_tasks(tiles.count(),
            [&](int64_t i) { retrace(screen, tiles, tiles.by_cost[i], image, d_image, pairs); });
  run_ranges(tiles.splat_count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t splat = begin; splat < end; ++splat)
      sum_pairs(screen, tiles, pairs, splat, d_screen);
  });
}

}  // namespace nc
