// The splats' planes, the median one of each pixel, and how well they agree with a depth map.
// The projected splats that a tile's functions take have their planes in place of their colours.
#include "blending.h"
#include "project.h"

namespace nc {
namespace {

// One splat of a batch, in every lane.
NC_INLINE BlendSplat<Vec> splat_of(const Batch& batch, int lane) {
  const BlendSplat<Vec>& all = batch.splats;
  const auto own = [lane](const Vec& column) { return Vec(column.v[lane]); };
  return {own(all.x),
          own(all.y),
          own(all.xx),
          own(all.xy),
          own(all.yy),
          own(all.log2_opacity),
          {own(all.color[0]), own(all.color[1]), own(all.color[2])}};
}

// Calls take(lane, its first item, the end of its items, their alphas) for a batch's splats.
template <class Take>
NC_INLINE void for_each_splat(Batch& batch, const BlockCenters& centers, const Take& take) {
  const int* first_item = batch.first_item;
  for (int lane = 0, last = 0; lane < batch.splat_count;) {
    const int first = first_item[lane];
    while (last < batch.splat_count && first_item[last + 1] - first <= Batch::kAhead) ++last;
    batch.compute_alphas(centers, first, first_item[last]);
    for (; lane < last; ++lane)
      if (first_item[lane] < first_item[lane + 1])
        take(lane, batch.items + first_item[lane], batch.items + first_item[lane + 1],
             batch.alphas + (first_item[lane] - first));
  }
}

void median_tile(const float* projected, Tiles& tiles, int tile, float* values, int32_t* chosen) {
  struct {
    Block transmittance, value, number;  // the last holds an int's bits
  } pixels[kBlocks];
  const auto as_lanes = [](int32_t number) { return Vec(Floats(Ints{} + number)); };
  const BlockCenters centers(tiles, tile);
  for (int block = 0; block < kBlocks; ++block)
    for (int v = 0; v < kBlockVectors; ++v) {
      pixels[block].transmittance[v] = select(centers.inside(tiles, block, v), 1.0f, 0.0f);
      pixels[block].value[v] = 0.0f, pixels[block].number[v] = as_lanes(-1);
    }

  if (!tiles.sorted) tiles.sort_by_depth(tile);
  const int64_t end = tiles.start[tile + 1];
  uint64_t open = open_blocks(pixels, kMedianTransmittance);
  size_t since_check = 0;
  Batch batch;
  for (int64_t at = tiles.start[tile]; open && at < end; at += kLanes) {
    batch.load(projected, tiles, at, end);
    uint64_t masks[kLanes];
    find_blocks(batch, tiles, tile, open, masks);
    batch.list_items(masks);
    for_each_splat(
        batch, centers, [&](int lane, const Item* item, const Item* stop, Block* alphas) {
          const BlendSplat<Vec> splat = splat_of(batch, lane);
          const Vec number = as_lanes(int32_t(tiles.pairs[at + lane].splat));
          for (; item < stop; ++item, ++alphas) {
            auto& pixel = pixels[item->block];
            for (int v = 0; v < kBlockVectors; ++v) {
              const Vec alpha = (*alphas)[v], before = pixel.transmittance[v];
              const Mask is_met = (before > kMedianTransmittance) & (alpha > 0.0f);
              const Vec value = plane_at(splat.color, centers.x(*item), centers.y(*item, v));
              pixel.value[v] = select(is_met, value, pixel.value[v]);
              pixel.number[v] = select(is_met, number, pixel.number[v]);
              pixel.transmittance[v] = before - before * alpha;
            }
          }
        });
    if ((since_check += batch.item_count()) >= kItemsBetweenChecks)
      open = open_blocks(pixels, kMedianTransmittance), since_check = 0;
  }
  for_each_run(tiles, tile, [&](unsigned block, unsigned place, int64_t index, unsigned count) {
    std::memcpy(values + index, pixels_of(pixels[block].value) + place, count * sizeof(float));
    std::memcpy(chosen + index, pixels_of(pixels[block].number) + place, count * sizeof(int32_t));
  });
}

// Two sweeps, as the gradient needs each pixel's whole sum.
void agreement_tile(const float* projected, const Tiles& tiles, int tile, const float* depths,
                    const AgreementRule rule, float* image, PairSums out) {
  struct {
    Block transmittance, depth, total, credit;
    PixelAgreement<Vec> whole[kBlockVectors];
  } pixels[kBlocks] = {};
  for_each_run(tiles, tile, [&](unsigned block, unsigned place, int64_t index, unsigned count) {
    std::memcpy(pixels_of(pixels[block].depth) + place, depths + index, count * sizeof(float));
  });
  const BlockCenters centers(tiles, tile);
  Batch batch;
  const auto sweep = [&](const auto& take) {
    for (auto& pixel : pixels)
      for (int v = 0; v < kBlockVectors; ++v)
        pixel.transmittance[v] = select(pixel.depth[v] > 0.0f, 1.0f, 0.0f);
    const uint64_t open = open_blocks(pixels, 0.0f);
    const int64_t end = tiles.blended_end[tile];
    for (int64_t at = tiles.start[tile]; open && at < end; at += kLanes) {
      batch.load(projected, tiles, at, end);
      uint64_t masks[kLanes];
      for (int lane = 0; lane < batch.splat_count; ++lane)
        masks[lane] = tiles.blended_blocks[at + lane] & open;
      batch.list_items(masks);
      for_each_splat(batch, centers, [&](int lane, auto... items) {
        take(splat_of(batch, lane), tiles.pairs[at + lane].slot, items...);
      });
    }
  };

  sweep([&](const BlendSplat<Vec>& splat, int64_t, const Item* item, const Item* stop,
            Block* alphas) {
    for (; item < stop; ++item, ++alphas) {
      auto& pixel = pixels[item->block];
      for (int v = 0; v < kBlockVectors; ++v) {
        Mask open;
        pixel.whole[v].add(
            {splat.color, centers.x(*item), centers.y(*item, v), pixel.depth[v], rule},
            share_of((*alphas)[v], pixel.transmittance[v], open));
      }
    }
  });
  for (auto& pixel : pixels)
    for (int v = 0; v < kBlockVectors; ++v) pixel.total[v] = pixel.whole[v].total(rule);
  for_each_run(tiles, tile, [&](unsigned block, unsigned place, int64_t index, unsigned count) {
    std::memcpy(image + index, pixels_of(pixels[block].total) + place, count * sizeof(float));
  });

  for (auto& pixel : pixels)
    for (int v = 0; v < kBlockVectors; ++v) {
      pixel.credit[v] = pixel.whole[v].credit(rule);
      pixel.total[v] = pixel.whole[v].near + pixel.credit[v] * pixel.whole[v].far;
    }
  sweep([&](const BlendSplat<Vec>& splat, int64_t slot, const Item* item, const Item* stop,
            Block* alphas) {
    BlendSums<Vec> sums;
    for (; item < stop; ++item, ++alphas) {
      auto& pixel = pixels[item->block];
      for (int v = 0; v < kBlockVectors; ++v) {
        Mask open;
        const Vec x = centers.x(*item), y = centers.y(*item, v), alpha = (*alphas)[v];
        const Vec weight = share_of(alpha, pixel.transmittance[v], open), depth = pixel.depth[v];
        Agreement<Vec>(splat.color, x, y, depth, rule)
            .add_gradient(splat, x, y, depth, rule, pixel.credit[v], alpha, weight, pixel.total[v],
                          sums);
      }
    }
    sums.sum[projected::kAbsX] = sums.sum[projected::kAbsY] = 0.0f;  // so that none is computed
    store_sums<projected::kColumns>(sums.sum, out.sums + slot * projected::kColumns);
    out.filled[slot] = 1;
  });
}

// Calls take(first, lanes, index, row) for a vector of splats at a time: index(lane) is its row.
template <class Take>
void for_geometries(const float* splats, Selection selection, const Take& take) {
  run_ranges(selection.count, kSplatsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      const int lanes = int(std::min<int64_t>(kLanes, end - first));
      const auto index = [&](int lane) { return selection[first + lane]; };
      Vec row[splat::kGeometry];
      Rows(splats, selection.columns, lanes, index).template load<splat::kGeometry>(row);
      take(first, lanes, index, row);
    }
  });
}

}  // namespace

void planes(const float* splats, Selection selection, const Camera& camera, float* out) {
  for_geometries(splats, selection, [&](int64_t first, int lanes, const auto&, const Vec* row) {
    Vec plane[3];
    Plane<Vec>(row, camera).write(camera, plane);
    for (int lane = 0; lane < lanes; ++lane)
      for (int i = 0; i < 3; ++i) out[3 * (first + lane) + i] = plane[i].v[lane];
  });
}

void planes_backward(const float* splats, Selection selection, const Camera& camera,
                     const float* d_planes, float* d_splats) {
  const auto take = [&](int64_t first, int lanes, const auto& index, const Vec* row) {
    Vec d_plane[3] = {}, d_row[splat::kGeometry] = {};
    for (int lane = 0; lane < lanes; ++lane)
      for (int i = 0; i < 3; ++i) d_plane[i].v[lane] = d_planes[3 * (first + lane) + i];
    const Mask moves = abs(d_plane[0]) + abs(d_plane[1]) + abs(d_plane[2]) > 0.0f;
    if (!any(moves)) return;
    Plane<Vec>(row, camera).backward(camera, d_plane, d_row);
    for (Vec& column : d_row) column = select(moves, column, 0.0f);
    Rows(d_splats, selection.columns, lanes, index).template store<splat::kGeometry, true>(d_row);
  };
  for_geometries(splats, selection, take);
}

void median_planes(const float* projected, Tiles& tiles, float* values, int32_t* chosen) {
  run_tasks(tiles.count(),
            [&](int64_t i) { median_tile(projected, tiles, tiles.by_cost[i], values, chosen); });
}

void agreement(const float* projected, const Tiles& tiles, const float* depths, AgreementRule rule,
               float* image, float* d_projected) {
  const PairSums pairs = empty_pair_sums(tiles.pair_count, projected::kColumns);
  run_tasks(tiles.count(), [&](int64_t i) {
    agreement_tile(projected, tiles, tiles.by_cost[i], depths, rule, image, pairs);
  });
  add_up_pairs<projected::kColumns>(projected, tiles, pairs, [=](int64_t splat, const float* sum) {
    std::copy_n(sum, projected::kColumns, d_projected + splat * projected::kColumns);
  });
}

}  // namespace nc
