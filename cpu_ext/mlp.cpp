// Small networks without biases, fused: a block of points goes through every layer while it is in
// the cache, one point a lane. The backward pass recomputes the activations rather than store them.
#include "buffer.h"
#include "fields.h"
#include "threads.h"
#include "transpose.h"

namespace nc {
namespace {

// A tile of sums and its operands fit in the registers.
constexpr int kTileRows = 4, kTileColumns = kLanes == 16 ? 4 : 3;
constexpr int kBlockPoints = kLanes == 16 ? 128 : 96, kBlockVectors = kBlockPoints / kLanes;
constexpr int kPointsPerTask = 16 * kBlockPoints;

// One unit's values for a block of points.
struct Unit {
  Vec at[kBlockVectors];
};

constexpr int padded(int width) { return int(divide_up(width, kTileRows)) * kTileRows; }

// The layers with their widths padded to whole tiles, and their weights padded with zeros.
struct Network {
  std::vector<int> width, first_unit, first_weight;
  std::vector<float> weights;

  Network(const std::vector<int>& widths, const float* packed) : first_unit{0}, first_weight{0} {
    for (int given : widths) {
      width.push_back(padded(given));
      first_unit.push_back(first_unit.back() + width.back());
    }
    for (int layer = 0; layer < layers(); ++layer)
      first_weight.push_back(first_weight.back() + width[layer] * width[layer + 1]);
    weights.resize(first_weight.back());
    for_each_weight(widths, [&](int at) { weights[at] = *packed++; });
  }

  int layers() const { return int(width.size()) - 1; }

  // Visits the places of the real weights, in their packed order.
  template <class Visit>
  void for_each_weight(const std::vector<int>& widths, const Visit& visit) const {
    for (int layer = 0; layer < layers(); ++layer)
      for (int out = 0; out < widths[layer + 1]; ++out)
        for (int in = 0; in < widths[layer]; ++in)
          visit(first_weight[layer] + out * width[layer] + in);
  }
};

// to[j] = finish(j, the sum over i of weights[j * to_stride + i * from_stride] * from[i])
template <class Finish>
NC_INLINE void multiply(const float* weights, int to_stride, int from_stride, const Unit* from,
                        int from_count, int to_count, const Finish& finish) {
  for (int v = 0; v < kBlockVectors; v += kTileColumns)
    for (int j = 0; j < to_count; j += kTileRows) {
      Vec sum[kTileRows][kTileColumns] = {};
      for (int i = 0; i < from_count; ++i)
#pragma GCC unroll 4
        for (int r = 0; r < kTileRows; ++r) {
          const Vec weight = weights[(j + r) * to_stride + i * from_stride];
#pragma GCC unroll 4
          for (int c = 0; c < kTileColumns; ++c) sum[r][c] += weight * from[i].at[v + c];
        }
#pragma GCC unroll 4
      for (int r = 0; r < kTileRows; ++r)
#pragma GCC unroll 4
        for (int c = 0; c < kTileColumns; ++c) finish(j + r, v + c, sum[r][c]);
    }
}

void forward(const Network& net, int layers, Unit* units) {
  for (int layer = 0; layer < layers; ++layer) {
    Unit* to = units + net.first_unit[layer + 1];
    const Vec floor = layer + 1 < net.layers() ? 0.0f : -INFINITY;
    multiply(&net.weights[net.first_weight[layer]], net.width[layer], 1,
             units + net.first_unit[layer], net.width[layer], net.width[layer + 1],
             [&](int j, int v, Vec sum) { to[j].at[v] = select(sum < floor, floor, sum); });
  }
}

void add_weight_gradient(const Unit* d_to, int to_count, const Unit* from, int from_count,
                         float* d_weights) {
  constexpr int kColumns = kLanes == 16 ? 4 : 2;  // a divisor of every padded width
  constexpr int kTile = kTileRows * kColumns, kAtOnce = std::min(kTile, kLanes);
  for (int j = 0; j < to_count; j += kTileRows)
    for (int i = 0; i < from_count; i += kColumns) {
      Vec sum[kTile] = {};
      for (int v = 0; v < kBlockVectors; ++v)
#pragma GCC unroll 16
        for (int k = 0; k < kTile; ++k)
          sum[k] += d_to[j + k / kColumns].at[v] * from[i + k % kColumns].at[v];
      float totals[kTile];
#pragma GCC unroll 2
      for (int k = 0; k < kTile; k += kAtOnce) sum_each<kAtOnce>(sum + k).store(totals + k);
      for (int r = 0; r < kTileRows; ++r)
        for (int c = 0; c < kColumns; ++c)
          d_weights[(j + r) * from_count + i + c] += totals[r * kColumns + c];
    }
}

void read_block(const float* rows, int count, int64_t points, int64_t first, Unit* to) {
  for (int i = 0; i < padded(count); ++i)
    for (int v = 0; v < kBlockVectors; ++v) {
      const int64_t at = first + v * kLanes;
      to[i].at[v] =
          i < count && at < points ? load_some(rows + i * points + at, points - at) : 0.0f;
      // Too many rows for the processor to fetch ahead by itself.
      if (i < count && at + kBlockPoints < points)
        __builtin_prefetch(rows + i * points + at + kBlockPoints, 0, 2);
    }
}

void write_block(const Unit* from, int count, int64_t points, int64_t first, float* rows) {
  for (int i = 0; i < count; ++i)
    for (int64_t v = 0, at = first; v < kBlockVectors && at < points; ++v, at += kLanes)
      store_some(from[i].at[v], rows + i * points + at, points - at);
}

Unit* workspace(int units) {
  static thread_local Buffer<Unit> buffer;
  return buffer.reserve(units);
}

}  // namespace

void mlp(const std::vector<int>& widths, const float* weights, const float* inputs, int64_t count,
         float* outputs) {
  const Network net(widths, weights);
  run_ranges(count, kPointsPerTask / 2, [&](int64_t begin, int64_t end) {
    Unit* units = workspace(net.first_unit.back());
    for (int64_t first = begin; first < end; first += kBlockPoints) {
      read_block(inputs, widths.front(), count, first, units);
      forward(net, net.layers(), units);
      write_block(units + net.first_unit[net.layers()], widths.back(), count, first, outputs);
    }
  });
}

void mlp_backward(const std::vector<int>& widths, const float* weights, const float* inputs,
                  int64_t count, const float* d_outputs, float* d_weights, float* d_inputs) {
  const Network net(widths, weights);
  std::vector<std::vector<float>> partial(divide_up(count, kPointsPerTask));
  run_ranges(count, kPointsPerTask, [&](int64_t begin, int64_t end) {
    std::vector<float> sums(net.weights.size());
    Unit* units = workspace(net.first_unit.back());
    for (int64_t first = begin; first < end; first += kBlockPoints) {
      read_block(inputs, widths.front(), count, first, units);
      forward(net, net.layers() - 1, units);
      read_block(d_outputs, widths.back(), count, first, units + net.first_unit[net.layers()]);
      // Going down, each layer's gradient takes the place of its activations.
      for (int layer = net.layers() - 1; layer >= 0; --layer) {
        Unit *from = units + net.first_unit[layer], *d_to = units + net.first_unit[layer + 1];
        const int from_count = net.width[layer], to_count = net.width[layer + 1];
        add_weight_gradient(d_to, to_count, from, from_count, &sums[net.first_weight[layer]]);
        if (layer == 0 && !d_inputs) break;
        const Vec floor = layer > 0 ? 0.0f : -INFINITY;
        multiply(&net.weights[net.first_weight[layer]], 1, from_count, d_to, to_count, from_count,
                 [&](int i, int v, Vec sum) {
                   from[i].at[v] = select(from[i].at[v] > floor, sum, 0.0f);
                 });
      }
      if (d_inputs) write_block(units, widths.front(), count, first, d_inputs);
    }
    partial[begin / kPointsPerTask] = std::move(sums);
  });

  std::vector<float> total(net.weights.size());
  for (const auto& sums : partial)
    for (size_t i = 0; i < total.size(); ++i) total[i] += sums[i];
  net.for_each_weight(widths, [&](int at) { *d_weights++ += total[at]; });
}

}  // namespace nc
