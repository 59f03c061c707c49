// Blending, a tile a task. Each splat visits only the blocks that its ellipse covers and that are
// not yet opaque; the backward pass retraces those visits.
#include "blending.h"
#include "channels.h"
#include "kernels.h"
#include "threads.h"

namespace nc {
namespace {

// A tile's rows lie too far apart for the processor to fetch them ahead by itself.
NC_INLINE void prefetch_tile(const Tiles& tiles, int tile, const float* image, int stride) {
  const int left = tiles.left(tile), top = tiles.top(tile);
  const int floats = stride * std::min(kTileSide, tiles.width - left);
  for (int y = top; y < std::min(top + kTileSide, tiles.end_row); ++y)
    for (int i = 0; i < floats; i += 16)
      __builtin_prefetch(image + (int64_t(y - tiles.first_row) * tiles.width + left) * stride + i);
}

template <class Channels>
void blend_tile(const float* projected, Tiles& tiles, int tile, Channels channels, float* image) {
  constexpr int kWidth = Channels::kWidth;
  // Colours are taken less the background's, so that the last transmittance need not be kept.
  struct {
    Block transmittance, color[kWidth];
  } pixels[kBlocks];
  const BlockCenters centers(tiles, tile);
  for (int block = 0; block < kBlocks; ++block)
    for (int v = 0; v < kBlockVectors; ++v) {
      pixels[block].transmittance[v] = select(centers.inside(tiles, block, v), 1.0f, 0.0f);
      for (int c = 0; c < kWidth; ++c) pixels[block].color[c][v] = channels.background[c];
    }

  if (!tiles.sorted) tiles.sort_by_depth(tile);
  const int64_t end = tiles.start[tile + 1];
  int64_t at = tiles.start[tile];
  size_t since_check = 0;
  Batch batch;
  for (uint64_t open = open_blocks(pixels, 0.0f); open && at < end; at += batch.splat_count) {
    batch.load(projected, tiles, at, end);
    channels.load(batch, tiles, at, end);
    channels.subtract_background(batch);
    uint64_t* masks = &tiles.blended_blocks[at];
    find_blocks(batch, tiles, tile, open, masks);
    batch.list_items(masks);

    for (size_t first = 0, count = batch.item_count(); first < count; first += Batch::kAhead) {
      const size_t last = std::min(count, first + Batch::kAhead);
      batch.compute_alphas(centers, first, last);
      const Block* alphas = batch.alphas;
      for (const Item* item = batch.items + first; item < batch.items + last; ++item, ++alphas) {
        auto& pixel = pixels[item->block];
        Vec color[kWidth];
        for (int c = 0; c < kWidth; ++c) color[c] = channels.value(batch, item->lane, c);
        for (int v = 0; v < kBlockVectors; ++v) {
          Mask open;
          const Vec weight = share_of((*alphas)[v], pixel.transmittance[v], open);
          for (int c = 0; c < kWidth; ++c) pixel.color[c][v] += weight * color[c];
        }
      }
    }
    if ((since_check += batch.item_count()) >= kItemsBetweenChecks) {
      open = open_blocks(pixels, 0.0f);
      since_check = 0;
    }
  }
  tiles.blended_end[tile] = at;

  for_each_run(tiles, tile, [&](unsigned block, unsigned place, int64_t index, unsigned count) {
    for (unsigned i = 0; i < count; ++i)
      for (int c = 0; c < channels.count; ++c)
        image[(index + i) * channels.stride + c] = pixels_of(pixels[block].color[c])[place + i];
  });
}

template <int Width>
struct BackwardPixels {
  // `behind` is the gradient . (the colour that the splats still to come add).
  Block transmittance, behind, gradient[Width];
};

// Replaces the items' alphas with their weights, and finds the gradients of their exponents.
template <class Channels, int Width>
NC_INLINE void retrace_items(Batch& batch, const Channels& channels, size_t first, size_t end,
                             BackwardPixels<Width>* pixels, Block* d_powers) {
  Block* alphas = batch.alphas;
  for (const Item* item = batch.items + first; item < batch.items + end; ++item) {
    auto& pixel = pixels[item->block];
    Vec color[Width];
    for (int c = 0; c < Width; ++c) color[c] = channels.value(batch, item->lane, c);
    for (int v = 0; v < kBlockVectors; ++v) {
      Vec d_pixel[Width];
      for (int c = 0; c < Width; ++c) d_pixel[c] = pixel.gradient[c][v];
      const Vec alpha = (*alphas)[v], odds = alpha / (1.0f - alpha);
      Mask open;
      const Vec weight = (*alphas)[v] = share_of(alpha, pixel.transmittance[v], open);
      const Vec own = weight * dot<Width>(color, d_pixel), behind = pixel.behind[v] -= own;
      // A clamped alpha has no gradient. The margin covers the rounding of exp2.
      (*d_powers)[v] = select(open & (alpha < kMaxAlpha - 4e-6f), own - behind * odds, 0.0f);
    }
    ++alphas, ++d_powers;
  }
}

// One splat's sums over its items, as BlendSums has them. A block's vectors share their x, so what
// depends on that alone is applied to their sum.
template <bool Absgrad, class Channels, int Width>
NC_INLINE void sum_items(const Batch& batch, int lane, const Block* weights, const Block* d_powers,
                         const BlockCenters& centers, const BackwardPixels<Width>* pixels,
                         float* to) {
  using namespace projected;
  const BlendSplat<Vec>& splats = batch.splats;
  const Vec x = splats.x.v[lane], y = splats.y.v[lane];
  const Vec xx = 2.0f * splats.xx.v[lane], xy = splats.xy.v[lane], yy = 2.0f * splats.yy.v[lane];
  Vec sum[Channels::kSums];
  for (Vec& column : sum) column = 0.0f;
  const Item* const end = batch.items + batch.first_item[lane + 1];
  for (const Item* item = batch.items + batch.first_item[lane]; item < end; ++item) {
    const auto& pixel = pixels[item->block];
    const Vec dx = x - centers.x(*item);
    Vec powers, along_y, abs_x, abs_y;
    for (int v = 0; v < kBlockVectors; ++v) {
      const auto gather = [v](Vec& total, Vec term) { total = v ? total + term : term; };
      const Vec weight = (*weights)[v], d_power = (*d_powers)[v];
      for (int c = 0; c < Width; ++c) sum[Channels::kFirstSum + c] += weight * pixel.gradient[c][v];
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
  store_sums<Channels::kSums>(sum, to);
}

template <bool Absgrad, class Channels>
void blend_tile_backward(const float* projected, const Tiles& tiles, int tile, Channels channels,
                         const float* image, const float* d_image, PairSums out) {
  constexpr int kWidth = Channels::kWidth, kSums = Channels::kSums;
  const int64_t begin = tiles.start[tile], end = tiles.blended_end[tile];
  if (begin == end) return;
  if (channels.count == channels.stride)
    for (const float* each : {image, d_image}) prefetch_tile(tiles, tile, each, channels.stride);
  BackwardPixels<kWidth> pixels[kBlocks] = {};  // those past the image's edge stay finished
  for_each_run(tiles, tile, [&](unsigned block, unsigned place, int64_t index, unsigned count) {
    for (unsigned i = 0; i < count; ++i) {
      float pixel[kWidth], d_pixel[kWidth];
      channels.read(image, index + i, pixel), channels.read(d_image, index + i, d_pixel);
      for (int c = 0; c < kWidth; ++c) pixels_of(pixels[block].gradient[c])[place + i] = d_pixel[c];
      pixels_of(pixels[block].behind)[place + i] = dot<kWidth>(pixel, d_pixel);
      pixels_of(pixels[block].transmittance)[place + i] = is_scored(d_pixel, kWidth);
    }
  });

  const BlockCenters centers(tiles, tile);
  Batch batch;
  Block d_powers[Batch::kAhead];
  for (int64_t at = begin; at < end; at += kLanes) {
    batch.load(projected, tiles, at, end);
    channels.load(batch, tiles, at, end);
    batch.list_items(&tiles.blended_blocks[at]);
    const int* first_item = batch.first_item;
    for (int lane = 0; lane < batch.splat_count; ++lane)
      __builtin_prefetch(out.sums + int64_t(tiles.pairs[at + lane].slot) * kSums, 1);
    // A round takes as many whole splats as its alphas have room for.
    for (int lane = 0, last = 0; lane < batch.splat_count;) {
      const int first = first_item[lane];
      while (last < batch.splat_count && first_item[last + 1] - first <= Batch::kAhead) ++last;
      batch.compute_alphas(centers, first, first_item[last]);
      retrace_items(batch, channels, first, first_item[last], pixels, d_powers);
      for (; lane < last; ++lane) {
        if (first_item[lane] == first_item[lane + 1]) continue;
        const int64_t slot = tiles.pairs[at + lane].slot;
        const int own = first_item[lane] - first;
        sum_items<Absgrad, Channels>(batch, lane, batch.alphas + own, d_powers + own, centers,
                                     pixels, out.sums + slot * kSums);
        out.filled[slot] = 1;
      }
    }
  }
}

template <class Channels>
void blend_tiles(const float* projected, Tiles& tiles, const Channels& channels, float* image) {
  tiles.blended_blocks.reserve(tiles.pair_count);
  tiles.blended_end.resize(tiles.count());
  run_tasks(tiles.count(),
            [&](int64_t i) { blend_tile(projected, tiles, tiles.by_cost[i], channels, image); });
  tiles.sorted = true;
}

// Calls take(splat, its gradient), which has Channels::kSums columns.
template <class Channels, class Take>
void blend_tiles_backward(const float* projected, const Tiles& tiles, const Channels& channels,
                          const float* image, const float* d_image, bool absgrad,
                          const Take& take) {
  constexpr int kSums = Channels::kSums;
  const PairSums pairs = empty_pair_sums(tiles.pair_count, kSums);
  const auto retrace =
      absgrad ? blend_tile_backward<true, Channels> : blend_tile_backward<false, Channels>;
  run_tasks(tiles.count(), [&](int64_t i) {
    retrace(projected, tiles, tiles.by_cost[i], channels, image, d_image, pairs);
  });
  add_up_pairs<kSums>(projected, tiles, pairs, take);
}

}  // namespace

void blend(const float* projected, Tiles& tiles, Color background, float* image) {
  blend_tiles(projected, tiles, Rgb{background}, image);
}

void blend_backward(const float* projected, const Tiles& tiles, const float* image,
                    const float* d_image, bool absgrad, float* d_projected) {
  blend_tiles_backward(
      projected, tiles, Rgb{}, image, d_image, absgrad, [=](int64_t splat, const float* total) {
        std::copy_n(total, projected::kColumns, d_projected + splat * projected::kColumns);
      });
}

void blend_features(const float* projected, Tiles& tiles, Features features, float* image) {
  for_each_group(features, [&](int first, const auto& group) {
    blend_tiles(projected, tiles, group, image + first);
  });
}

void blend_features_backward(const float* projected, const Tiles& tiles, Features features,
                             const float* image, const float* d_image, bool absgrad,
                             float* d_projected, float* d_features) {
  for_each_group(features, [&](int first, const auto& group) {
    const auto take = [&](int64_t splat, const float* total) {
      float* d_row = d_projected + splat * projected::kColumns;
      for (int i = 0; i < projected::kColumns; ++i)
        d_row[i] = first ? d_row[i] + total[i] : total[i];
      std::copy_n(total + group.kFirstSum, group.count, d_features + splat * group.stride + first);
    };
    blend_tiles_backward(projected, tiles, group, image + first, d_image + first, absgrad, take);
  });
}

}  // namespace nc
