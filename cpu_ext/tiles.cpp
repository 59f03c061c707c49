// Binning: a counting sort of splats into tiles, then a radix sort by depth within each.
#include "tiles.h"

#include <numeric>
#include <stdexcept>

#include "maths.h"
#include "threads.h"

namespace nc {
namespace {

// Calls visit(tile) for each tile that the splat may touch.
template <class Visit>
NC_INLINE void for_each_tile(const Tiles& tiles, const float* row, const Visit& visit) {
  using namespace projected;
  if (!(row[kRadiusX] > 0.0f)) return;
  const float x = row[kX], y = row[kY] - tiles.first_row;
  const Cells across = cells_between(x - row[kRadiusX], x + row[kRadiusX], kTileSide, tiles.across);
  const Cells down = cells_between(y - row[kRadiusY], y + row[kRadiusY], kTileSide, tiles.down);
  const int box_width = across.end - across.begin, box_height = down.end - down.begin;
  // Within 2 x 2 tiles, the blend's own test of blocks is the cheaper way to drop a corner.
  if (box_width < 2 || box_height < 2 || box_width + box_height == 4) {
    for (int ty = down.begin; ty < down.end; ++ty)
      for (int tx = across.begin; tx < across.end; ++tx) visit(ty * tiles.across + tx);
    return;
  }
  const Footprint<float> footprint(row);
  for (int ty = down.begin; ty < down.end; ++ty) {
    const float top = float(tiles.first_row + ty * kTileSide);
    float left, right;
    footprint.span(top + 0.5f, top + (kTileSide - 0.5f), left, right);
    const Cells span = cells_between(left, right, kTileSide, tiles.across);
    for (int tx = span.begin; tx < span.end; ++tx) visit(ty * tiles.across + tx);
  }
}

// Where a pair goes, before the tiles' sizes are known.
struct Placement {
  uint32_t tile, splat, depth;
};

}  // namespace

Tiles::Tiles(const float* projected, int64_t splats, int width, int first_row, int end_row)
    : width(width),
      first_row(first_row),
      end_row(end_row),
      across(int(divide_up(width, kTileSide))),
      down(int(divide_up(end_row - first_row, kTileSide))),
      splat_count(splats) {
  const int64_t chunk_size = std::max<int64_t>(1024, divide_up(splats, 64));
  const int64_t chunks = divide_up(splats, chunk_size);
  std::vector<std::vector<Placement>> placements(chunks);
  std::vector<std::vector<uint32_t>> cursors(chunks);
  first_slot.reserve(splats + 1);

  run_ranges(splats, chunk_size, [&](int64_t begin, int64_t end) {
    std::vector<Placement> placed;
    std::vector<uint32_t> sizes(count());
    placed.reserve(3 * (end - begin));
    for (int64_t i = begin; i < end; ++i) {
      const float* row = projected + i * projected::kColumns;
      uint32_t depth;
      std::memcpy(&depth, row + projected::kDepth, sizeof depth);
      first_slot[i] = uint32_t(placed.size());
      for_each_tile(*this, row, [&](int tile) {
        placed.push_back({uint32_t(tile), uint32_t(i), depth});
        ++sizes[tile];
      });
    }
    placements[begin / chunk_size] = std::move(placed);
    cursors[begin / chunk_size] = std::move(sizes);
  });

  std::vector<int64_t> chunk_slot(chunks + 1);
  for (int64_t chunk = 0; chunk < chunks; ++chunk)
    chunk_slot[chunk + 1] = chunk_slot[chunk] + int64_t(placements[chunk].size());
  pair_count = chunk_slot[chunks];
  if (pair_count > UINT32_MAX || splats > UINT32_MAX)
    throw std::overflow_error("over 2^32 splat-tile pairs: lower max_gaussians or max_size");
  first_slot[splats] = uint32_t(pair_count);

  start.resize(count() + 1);
  for (int tile = 0; tile < count(); ++tile) {
    uint32_t at = uint32_t(start[tile]);
    for (auto& cursor : cursors) at += std::exchange(cursor[tile], at);
    start[tile + 1] = at;
  }

  pairs.reserve(pair_count);
  run_ranges(splats, chunk_size, [&](int64_t begin, int64_t end) {
    const int64_t chunk = begin / chunk_size;
    uint32_t slot = uint32_t(chunk_slot[chunk]);
    for (int64_t i = begin; i < end; ++i) first_slot[i] += slot;
    for (const Placement& placed : placements[chunk])
      pairs[cursors[chunk][placed.tile]++] = {placed.depth, placed.splat, slot++};
  });

  by_cost.resize(count());
  std::iota(by_cost.begin(), by_cost.end(), 0);
  std::sort(by_cost.begin(), by_cost.end(),
            [&](int a, int b) { return start[a + 1] - start[a] > start[b + 1] - start[b]; });
}

void Tiles::sort_by_depth(int tile) {
  Pair* const list = &pairs[start[tile]];
  const size_t size = start[tile + 1] - start[tile];
  if (size < 32) {
    std::sort(list, list + size, [](const Pair& a, const Pair& b) {
      return a.depth != b.depth ? a.depth < b.depth : a.splat < b.splat;
    });
    return;
  }

  uint32_t nearest = UINT32_MAX, furthest = 0;
  for (size_t i = 0; i < size; ++i) {
    nearest = std::min(nearest, list[i].depth);
    furthest = std::max(furthest, list[i].depth);
  }
  if (nearest == furthest) return;
  constexpr int kMostDigitBits = 9;
  const int bits = 32 - __builtin_clz(furthest - nearest);
  const int digit_bits = int(divide_up(bits, divide_up(bits, kMostDigitBits)));
  const uint32_t digits = 1u << digit_bits;

  static thread_local Buffer<Pair> spare;
  Pair *from = list, *to = spare.reserve(size);
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [&](const Pair& p) { return (p.depth - nearest) >> shift & (digits - 1); };
    uint32_t next[1 << kMostDigitBits];
    std::fill_n(next, digits, 0);
    for (size_t i = 0; i < size; ++i) ++next[digit(from[i])];
    for (uint32_t d = 0, at = 0; d < digits; ++d) at += std::exchange(next[d], at);
    for (size_t i = 0; i < size; ++i) to[next[digit(from[i])]++] = from[i];
    std::swap(from, to);
  }
  if (from != list) std::copy_n(from, size, list);
}

}  // namespace nc
