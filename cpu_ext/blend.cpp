// Blending, a tile a task. Each splat visits only the blocks that its ellipse covers and that are
// not yet opaque; the backward pass retraces those visits.
#include "batch.h"
#include "kernels.h"
#include "threads.h"

namespace nc {
namespace {

constexpr size_t kItemsBetweenLooks = 4 * kBlocks;  // for blocks that have become opaque

// Calls visit(block, the place in it of a row's first pixel, its offset in the image, the count)
// for the rows of a tile's blocks.
template <class Visit>
NC_INLINE void for_each_run(const Tiles& tiles, int tile, const Visit& visit) {
  const int left = tiles.left(tile), top = tiles.top(tile);
  const unsigned width = std::min(kTileSide, tiles.width - left);
  const unsigned height = std::min(kTileSide, tiles.end_row - top);
  for (unsigned y = 0; y < height; ++y) {
    const int64_t row = (int64_t(top - tiles.first_row + y) * tiles.width + left) * 3;
    const auto run = [&](unsigned x, unsigned count) {
      visit(y / kBlockSide * kBlocksAcross + x / kBlockSide, y % kBlockSide * kBlockSide,
            row + 3 * x, count);
    };
    for (unsigned x = 0; x + kBlockSide <= width; x += kBlockSide) run(x, kBlockSide);
    if (width % kBlockSide) run(width - width % kBlockSide, width % kBlockSide);
  }
}

// A tile's rows lie too far apart for the processor to fetch them ahead by itself.
NC_INLINE void prefetch_tile(const Tiles& tiles, int tile, const float* image) {
  const int left = tiles.left(tile), top = tiles.top(tile);
  const int floats = 3 * std::min(kTileSide, tiles.width - left);
  for (int y = top; y < std::min(top + kTileSide, tiles.end_row); ++y)
    for (int i = 0; i < floats; i += 16)
      __builtin_prefetch(image + (int64_t(y - tiles.first_row) * tiles.width + left) * 3 + i);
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

void blend_tile(const float* screen, Tiles& tiles, int tile, Color background, float* image) {
  // Colours are taken less the background's, so that the last transmittance need not be kept.
  struct {
    Block transmittance, color[3];
  } pixels[kBlocks];
  const BlockCenters centers(tiles, tile);
  for (int block = 0; block < kBlocks; ++block)
    for (int v = 0; v < kBlockVectors; ++v) {
      pixels[block].transmittance[v] = select(centers.inside(tiles, block, v), 1.0f, 0.0f);
      for (int c = 0; c < 3; ++c) pixels[block].color[c][v] = background[c];
    }
  const auto open_blocks = [&] {
    uint64_t open = 0;
    for (int block = kBlocks - 1; block >= 0; --block) {
      Vec most = pixels[block].transmittance[0];
      for (int v = 1; v < kBlockVectors; ++v) most = max(most, pixels[block].transmittance[v]);
      open = 2 * open + any(most > 0.0f);
    }
    return open;
  };

  tiles.sort_by_depth(tile);
  const float left = float(tiles.left(tile)), top = float(tiles.top(tile));
  const int64_t end = tiles.start[tile + 1];
  int64_t at = tiles.start[tile];
  size_t since_look = 0;
  Batch batch;
  for (uint64_t open = open_blocks(); open && at < end; at += batch.splat_count) {
    batch.load(screen, tiles, at, end);
    for (int c = 0; c < 3; ++c) batch.splats.color[c] -= background[c];
    Bits halves[2];
    covered_blocks(batch.row, left, top, halves);
    uint64_t* masks = &tiles.blended_blocks[at];
    for (int lane = 0; lane < batch.splat_count; ++lane)
      masks[lane] = (halves[0][lane] | uint64_t(halves[1][lane]) << 32) & open;
    batch.list_items(masks);

    for (size_t first = 0, count = batch.item_count(); first < count; first += Batch::kAhead) {
      const size_t last = std::min(count, first + Batch::kAhead);
      batch.compute_alphas(centers, first, last);
      const Block* alphas = batch.alphas;
      for (const Item* item = batch.items + first; item < batch.items + last; ++item, ++alphas) {
        auto& pixel = pixels[item->block];
        const size_t lane = item->lane;
        const Vec* colors = batch.splats.color;
        const Vec color[] = {colors[0].v[lane], colors[1].v[lane], colors[2].v[lane]};
        for (int v = 0; v < kBlockVectors; ++v) {
          Mask open;
          const Vec weight = share_of((*alphas)[v], pixel.transmittance[v], open);
          for (int c = 0; c < 3; ++c) pixel.color[c][v] += weight * color[c];
        }
      }
    }
    if ((since_look += batch.item_count()) >= kItemsBetweenLooks) {
      open = open_blocks();
      since_look = 0;
    }
  }
  tiles.blended_end[tile] = at;

  for_each_run(tiles, tile, [&](unsigned block, unsigned place, int64_t offset, unsigned count) {
    for (unsigned i = 0; i < count; ++i)
      for (int c = 0; c < 3; ++c)
        image[offset + 3 * i + c] = pixels_of(pixels[block].color[c])[place + i];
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

struct BackwardPixels {
  // `behind` is the gradient . (the colour that the splats still to come add).
  Block transmittance, behind, gradient[3];
};

// Replaces the items' alphas with their weights, and finds the gradients of their exponents.
NC_INLINE void retrace_items(Batch& batch, size_t first, size_t end, BackwardPixels* pixels,
                             Block* d_powers) {
  Block* alphas = batch.alphas;
  for (const Item* item = batch.items + first; item < batch.items + end; ++item) {
    BackwardPixels& pixel = pixels[item->block];
    const size_t lane = item->lane;
    const Vec* colors = batch.splats.color;
    const Vec color[] = {colors[0].v[lane], colors[1].v[lane], colors[2].v[lane]};
    for (int v = 0; v < kBlockVectors; ++v) {
      const Vec d_pixel[] = {pixel.gradient[0][v], pixel.gradient[1][v], pixel.gradient[2][v]};
      const Vec alpha = (*alphas)[v], odds = alpha / (1.0f - alpha);
      Mask open;
      const Vec weight = (*alphas)[v] = share_of(alpha, pixel.transmittance[v], open);
      const Vec own = weight * dot3(color, d_pixel), behind = pixel.behind[v] -= own;
      // A clamped alpha has no gradient. The margin covers the rounding of exp2.
      (*d_powers)[v] = select(open & (alpha < kMaxAlpha - 4e-6f), own - behind * odds, 0.0f);
    }
    ++alphas, ++d_powers;
  }
}

// One splat's sums over its items, as BlendSums has them. A block's vectors share their x, so what
// depends on that alone is applied to their sum.
template <bool Absgrad>
NC_INLINE void sum_items(const Batch& batch, int lane, const Block* weights, const Block* d_powers,
                         const BlockCenters& centers, const BackwardPixels* pixels, float* to) {
  using namespace screen;
  const BlendSplat<Vec>& splats = batch.splats;
  const Vec x = splats.x.v[lane], y = splats.y.v[lane];
  const Vec xx = 2.0f * splats.xx.v[lane], xy = splats.xy.v[lane], yy = 2.0f * splats.yy.v[lane];
  Vec sum[kColumns];
  for (Vec& column : sum) column = 0.0f;
  const Item* const end = batch.items + batch.first_item[lane + 1];
  for (const Item* item = batch.items + batch.first_item[lane]; item < end; ++item) {
    const BackwardPixels& pixel = pixels[item->block];
    const Vec dx = x - centers.x(*item);
    Vec powers, along_y, abs_x, abs_y;
    for (int v = 0; v < kBlockVectors; ++v) {
      const auto gather = [v](Vec& total, Vec term) { total = v ? total + term : term; };
      const Vec weight = (*weights)[v], d_power = (*d_powers)[v];
      for (int c = 0; c < 3; ++c) sum[kColor + c] += weight * pixel.gradient[c][v];
      sum[kWeight] += weight;
      const Vec dy = y - centers.y(*item, v), moment = d_power * dy;
      sum[kConicYY] += moment * dy;
      gather(powers, d_power), gather(along_y, moment);
      if constexpr (Absgrad) {
        gather(abs_x, abs(xx * dx * d_power + xy * moment));
        gather(abs_y, abs(xy * dx * d_power + yy * moment));
      }
    }
    const Vec along_x = powers * dx;
    sum[kX] += along_x;
    sum[kY] += along_y;
    sum[kConicXX] += along_x * dx;
    sum[kConicXY] += along_y * dx;
    sum[kOpacity] += powers;
    if constexpr (Absgrad) sum[kAbsX] += abs_x, sum[kAbsY] += abs_y;
    ++weights, ++d_powers;
  }
  store_sums(sum, to);
}

template <bool Absgrad>
void blend_tile_backward(const float* screen, const Tiles& tiles, int tile, const float* image,
                         const float* d_image, PairSums out) {
  const int64_t begin = tiles.start[tile], end = tiles.blended_end[tile];
  if (begin == end) return;
  prefetch_tile(tiles, tile, image), prefetch_tile(tiles, tile, d_image);
  BackwardPixels pixels[kBlocks] = {};  // those past the image's edge stay finished
  for_each_run(tiles, tile, [&](unsigned block, unsigned place, int64_t offset, unsigned count) {
    for (unsigned i = 0; i < count; ++i) {
      const float* d_pixel = d_image + offset + 3 * i;
      for (int c = 0; c < 3; ++c) pixels_of(pixels[block].gradient[c])[place + i] = d_pixel[c];
      pixels_of(pixels[block].behind)[place + i] = dot3(image + offset + 3 * i, d_pixel);
      pixels_of(pixels[block].transmittance)[place + i] = is_scored(d_pixel);
    }
  });

  const BlockCenters centers(tiles, tile);
  Batch batch;
  Block d_powers[Batch::kAhead];
  for (int64_t at = begin; at < end; at += kLanes) {
    batch.load(screen, tiles, at, end);
    batch.list_items(&tiles.blended_blocks[at]);
    const int* first_item = batch.first_item;
    for (int lane = 0; lane < batch.splat_count; ++lane)
      __builtin_prefetch(out.sums + int64_t(tiles.pairs[at + lane].slot) * screen::kColumns, 1);
    // A round takes as many whole splats as its alphas have room for.
    for (int lane = 0, last = 0; lane < batch.splat_count;) {
      const int first = first_item[lane];
      while (last < batch.splat_count && first_item[last + 1] - first <= Batch::kAhead) ++last;
      batch.compute_alphas(centers, first, first_item[last]);
      retrace_items(batch, first, first_item[last], pixels, d_powers);
      for (; lane < last; ++lane) {
        if (first_item[lane] == first_item[lane + 1]) continue;
        const int64_t slot = tiles.pairs[at + lane].slot;
        const int own = first_item[lane] - first;
        sum_items<Absgrad>(batch, lane, batch.alphas + own, d_powers + own, centers, pixels,
                           out.sums + slot * screen::kColumns);
        out.filled[slot] = 1;
      }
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
