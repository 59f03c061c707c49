// The multi-resolution hash encoding. Work goes level by level, so that one level's table stays in
// the cache. Corners are found in vectors; their entries, a pair of floats, move one at a time,
// which is no slower than a gather on most processors.
#include "fields.h"
#include "threads.h"

namespace nc {
namespace {

constexpr int kPointsPerTask = 4096;
constexpr uint32_t kLargeLevel = 1 << 15;
constexpr int kBlock = 64;  // points whose corners are found before any entry is touched

typedef float Entry __attribute__((vector_size(8), aligned(4), may_alias));

NC_INLINE Trilinear<Vec, Bits> cell_of(Points points, HashLevel level, int64_t first) {
  Vec place[3];
  for (int i = 0; i < 3; ++i)
    place[i] = load_some(points.positions + i * points.count + first, points.count - first) *
               float(level.cells);
  return {place, float(level.cells)};
}

struct Corners {
  alignas(64) uint32_t index[8][kBlock];
  alignas(64) float weight[8][kBlock];
  int count;

  NC_INLINE void find(Points points, HashLevel level, int64_t first, int64_t end) {
    count = int(std::clamp<int64_t>(end - first, 0, kBlock));
    const uint64_t side = level.cells + 1;
    const bool dense = side * side * side <= level.size;
    for (int at = 0; at < count; at += kLanes) {
      const auto cell = cell_of(points, level, first + at);
#pragma GCC unroll 8
      for (int c = 0; c < 8; ++c) {
        const Bits found = dense ? cell.dense_index(c, side) : cell.hash(c) & (level.size - 1);
        std::memcpy(index[c] + at, &found, sizeof found);
        cell.weight(c).store(weight[c] + at);
      }
    }
  }
};

// Calls visit(point, its block's corners, its place there). The entries of the next block are on
// their way meanwhile, which halves the time on a table that outgrows the nearest caches.
template <class Visit>
NC_INLINE void for_each_point(Points points, HashLevel level, const Entry* entries, int64_t begin,
                              int64_t end, const Visit& visit) {
  Corners both[2], *current = both, *next = both + 1;
  current->find(points, level, begin, end);
  for (int64_t first = begin; first < end; first += kBlock, std::swap(current, next)) {
    next->find(points, level, first + kBlock, end);
    const int ahead = level.size >= kLargeLevel ? next->count : 0;
    for (int i = 0; i < current->count; ++i) {
      if (i < ahead)
#pragma GCC unroll 8
        for (int c = 0; c < 8; ++c) __builtin_prefetch(entries + next->index[c][i]);
      visit(first + i, *current, i);
    }
  }
}

}  // namespace

void hash_encode(Points points, const std::vector<HashLevel>& levels, const float* table,
                 float* features) {
  const int64_t ranges = divide_up(points.count, kPointsPerTask);
  run_tasks(ranges * int64_t(levels.size()), [&](int64_t task) {
    const HashLevel level = levels[task / ranges];
    const Entry* entries = reinterpret_cast<const Entry*>(table) + level.first;
    float* first_row = features + 2 * (task / ranges) * points.count;
    float* second_row = first_row + points.count;
    const int64_t begin = task % ranges * kPointsPerTask;
    const int64_t end = std::min(points.count, begin + kPointsPerTask);
    for_each_point(points, level, entries, begin, end, [=](int64_t at, auto& corners, int i) {
      Entry sum[2] = {};
#pragma GCC unroll 8
      for (int c = 0; c < 8; ++c) sum[c & 1] += corners.weight[c][i] * entries[corners.index[c][i]];
      const Entry both = sum[0] + sum[1];
      first_row[at] = both[0];
      second_row[at] = both[1];
    });
  });
}

// A task owns a level, so there are no atomics and the order of the sums is fixed.
void hash_encode_backward(Points points, const std::vector<HashLevel>& levels,
                          const float* d_features, float* d_table) {
  run_tasks(int64_t(levels.size()), [&](int64_t task) {
    const int64_t number = int64_t(levels.size()) - 1 - task;  // the slowest first
    const HashLevel level = levels[number];
    Entry* entries = reinterpret_cast<Entry*>(d_table) + level.first;
    const float* first_row = d_features + 2 * number * points.count;
    const int64_t count = points.count;
    for_each_point(points, level, entries, 0, count, [=](int64_t at, auto& corners, int i) {
      const Entry gradient = {first_row[at], first_row[count + at]};
#pragma GCC unroll 8
      for (int c = 0; c < 8; ++c) entries[corners.index[c][i]] += corners.weight[c][i] * gradient;
    });
  });
}

void hash_encode_position_gradient(Points points, const std::vector<HashLevel>& levels,
                                   const float* table, const float* d_features,
                                   float* d_positions) {
  run_ranges(points.count, kPointsPerTask, [&](int64_t begin, int64_t end) {
    for (int i = 0; i < 3; ++i)
      std::fill_n(d_positions + i * points.count + begin, end - begin, 0.0f);
    for (size_t number = 0; number < levels.size(); ++number) {
      const HashLevel level = levels[number];
      const Entry* entries = reinterpret_cast<const Entry*>(table) + level.first;
      const float* first_row = d_features + 2 * number * points.count;
      for (int64_t first = begin; first < end; first += kBlock) {
        Corners corners;
        corners.find(points, level, first, end);
        for (int i = 0; i < corners.count; ++i) {
          const Entry gradient = {first_row[first + i], first_row[points.count + first + i]};
#pragma GCC unroll 8
          for (int c = 0; c < 8; ++c) {
            const Entry product = gradient * entries[corners.index[c][i]];
            corners.weight[c][i] = product[0] + product[1];  // the weights are not needed here
          }
        }
        for (int at = 0; at < corners.count; at += kLanes) {
          Vec d_weights[8], d_place[3];
          for (int c = 0; c < 8; ++c) d_weights[c] = Vec::load(corners.weight[c] + at);
          cell_of(points, level, first + at).backward(d_weights, d_place);
          for (int i = 0; i < 3; ++i) {
            const int64_t offset = i * points.count + first + at, left = corners.count - at;
            const Vec position = load_some(points.positions + offset, left);
            const Vec d_position = select((position >= 0.0f) & (position <= 1.0f),
                                          d_place[i] * float(level.cells), 0.0f);
            store_some(load_some(d_positions + offset, left) + d_position, d_positions + offset,
                       left);
          }
        }
      }
    }
  });
}

}  // namespace nc
