// Small ReLU networks in float32. A block takes 64 points through all layers in shared memory, and
// the backward pass recomputes them, so no hidden layer ever reaches global memory.
//
// Each product is tiled in registers: a thread has 4 points of an eighth of the layer's rows. The
// weights, 25 kB at most, are read through the cache.
#include "device.cuh"

namespace nc {

// nerfcore/kernels/cuda/network.py sizes the grids by these two.
constexpr int kPoints = 64;
constexpr int kTilesPerBlock = 4;  // backward: a weight's gradient takes one atomic for so many

constexpr int kThreads = 128, kQuads = kPoints / 4, kGroups = kThreads / kQuads;

NC_INLINE int quad_number() { return threadIdx.x % kQuads; }
NC_INLINE int group_number() { return threadIdx.x / kQuads; }

// One unit's values at the block's points. The spare quad puts successive rows in other banks.
struct Unit {
  float4 quad[kQuads + 1];
};

// The weights of a layer, taken as Out by In. Where the matrix is smaller, its last row and column
// repeat: those meet only zeros, or give results that nothing reads.
template <int Out, int In>
struct Layer {
  static constexpr int kOwnRows = Out / kGroups, kOwnColumns = In / kQuads;
  const float* weights;
  int rows, columns;
  float gradient[kOwnRows][kOwnColumns] = {};

  template <bool Aligned, int Count>
  NC_INLINE void read(int row, int column, float (&to)[Count]) const {
    const float* from = weights + min(row, rows - 1) * columns;
    if constexpr (Aligned && Count % 4 == 0) {
      load_row<Count>(reinterpret_cast<const float4*>(from + column), to);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) to[i] = from[min(column + i, columns - 1)];
    }
  }

  template <bool Aligned>
  NC_INLINE void multiply(const Unit* inputs, float (&sums)[kOwnRows][4]) const {
#pragma unroll 2
    for (int k = 0; k < In; k += 4) {
      float x[4][4], w[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) load_row<4>(inputs[k + j].quad + quad_number(), x[j]);
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        read<Aligned>(group_number() * kOwnRows + i, k, w);
#pragma unroll
        for (int n = 0; n < 16; ++n) sums[i][n % 4] += w[n / 4] * x[n / 4][n % 4];
      }
    }
  }

  template <bool Aligned>
  NC_INLINE void multiply_transposed(const Unit* d_outputs, float (&sums)[In / kGroups][4]) const {
#pragma unroll 4
    for (int k = 0; k < Out; ++k) {
      float d[4], w[In / kGroups];
      load_row<4>(d_outputs[k].quad + quad_number(), d);
      read<Aligned>(k, group_number() * (In / kGroups), w);
#pragma unroll
      for (int n = 0; n < In / kGroups * 4; ++n) sums[n / 4][n % 4] += w[n / 4] * d[n % 4];
    }
  }

  NC_INLINE void forward(const Unit* inputs, float (&sums)[kOwnRows][4]) const {
    if (columns == In)
      multiply<true>(inputs, sums);
    else
      multiply<false>(inputs, sums);
  }

  NC_INLINE void forward_hidden(const Unit* inputs, Unit* outputs) const {
    float sums[kOwnRows][4] = {};
    forward(inputs, sums);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      // Unlike max, this lets a NaN through to the loss, where it is noticed.
#pragma unroll
      for (int p = 0; p < 4; ++p) sums[i][p] = sums[i][p] < 0.0f ? 0.0f : sums[i][p];
      store_row<4>(sums[i], outputs[group_number() * kOwnRows + i].quad + quad_number());
    }
    __syncthreads();
  }

  NC_INLINE void sum_gradient(const Unit* inputs, const Unit* d_outputs) {
#pragma unroll 2
    for (int quad = 0; quad < kQuads; ++quad) {
      float x[kOwnColumns][4], d[4];
#pragma unroll
      for (int j = 0; j < kOwnColumns; ++j)
        load_row<4>(inputs[quad_number() + j * kQuads].quad + quad, x[j]);
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        load_row<4>(d_outputs[group_number() + i * kGroups].quad + quad, d);
#pragma unroll
        for (int n = 0; n < kOwnColumns * 4; ++n) gradient[i][n / 4] += d[n % 4] * x[n / 4][n % 4];
      }
    }
  }

  NC_INLINE void backward(const Unit* d_outputs, float (&sums)[In / kGroups][4]) const {
    if (columns == In)
      multiply_transposed<true>(d_outputs, sums);
    else
      multiply_transposed<false>(d_outputs, sums);
  }

  // Replaces the inputs, which came from a ReLU, by the gradient of what went into that.
  NC_INLINE void backward_hidden(Unit* inputs, const Unit* d_outputs) {
    float sums[In / kGroups][4] = {};
    sum_gradient(inputs, d_outputs);
    backward(d_outputs, sums);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < In / kGroups; ++i) {
      float4* own = inputs[group_number() * (In / kGroups) + i].quad + quad_number();
      float x[4];
      load_row<4>(own, x);
#pragma unroll
      for (int p = 0; p < 4; ++p) x[p] = x[p] > 0.0f ? sums[i][p] : 0.0f;
      store_row<4>(x, own);
    }
    __syncthreads();
  }

  NC_INLINE void add_gradient(float* d_weights) const {
#pragma unroll
    for (int n = 0; n < kOwnRows * kOwnColumns; ++n) {
      const int i = n / kOwnColumns, row = group_number() + i * kGroups;
      const int j = n % kOwnColumns, column = quad_number() + j * kQuads;
      if (row < rows && column < columns)
        atomicAdd(d_weights + row * columns + column, gradient[i][j]);
    }
  }
};

// The block's points of a (rows, count) array, from `first` on, with zeros beyond its edges.
template <int Rows>
NC_INLINE void load_tile(const float* from, int rows, i64 count, i64 first, Unit* to) {
  const int point = threadIdx.x % kPoints;
#pragma unroll
  for (int pass = 0; pass < Rows * kPoints / kThreads; ++pass) {
    const int row = pass * (kThreads / kPoints) + threadIdx.x / kPoints;
    const bool inside = row < rows && first + point < count;
    reinterpret_cast<float*>(to[row].quad)[point] = inside ? from[row * count + first + point] : 0;
  }
}

template <int OwnRows>
NC_INLINE void store_tile(const float (&sums)[OwnRows][4], int rows, i64 count, i64 first,
                          float* to) {
#pragma unroll
  for (int n = 0; n < OwnRows * 4; ++n) {
    const int row = group_number() * OwnRows + n / 4;
    const i64 point = first + 4 * quad_number() + n % 4;
    if (row < rows && point < count) to[row * count + point] = sums[n / 4][n % 4];
  }
}

// Up to In inputs, one or two hidden layers of exactly Width units, and up to Out outputs.
template <int In, int Width, int Depth, int Out>
struct Network {
  struct Units {
    Unit inputs[In], hidden[Depth][Width], d_outputs[Out];
  };

  Layer<Width, In> first;
  Layer<Width, Width> middle;  // unused if Depth is 1
  Layer<Out, Width> last;

  NC_INLINE Network(const float4* weights, int inputs, int outputs)
      : first{reinterpret_cast<const float*>(weights), Width, inputs},
        middle{first.weights + Width * inputs, Width, Width},
        last{middle.weights + (Depth - 1) * Width * Width, outputs, Width} {}

  NC_INLINE void find_hidden(const float* inputs, i64 count, i64 at, Units& units) const {
    load_tile<In>(inputs, first.columns, count, at, units.inputs);
    __syncthreads();
    first.forward_hidden(units.inputs, units.hidden[0]);
    if constexpr (Depth == 2) middle.forward_hidden(units.hidden[0], units.hidden[1]);
  }

  NC_INLINE void forward(const float* inputs, i64 count, float* outputs) const {
    NC_SHARED(Units, units);
    const i64 at = i64(blockIdx.x) * kPoints;
    float sums[Out / kGroups][4] = {};
    find_hidden(inputs, count, at, units);
    last.forward(units.hidden[Depth - 1], sums);
    store_tile(sums, last.rows, count, at, outputs);
  }

  NC_INLINE void backward(const float* inputs, i64 count, const float* d_outputs, float* d_weights,
                          float* d_inputs) {
    NC_SHARED(Units, units);
    const i64 start = i64(blockIdx.x) * kTilesPerBlock * kPoints;
#pragma unroll 1
    for (i64 at = start; at < min(count, start + kTilesPerBlock * kPoints); at += kPoints) {
      load_tile<Out>(d_outputs, last.rows, count, at, units.d_outputs);
      find_hidden(inputs, count, at, units);
      last.backward_hidden(units.hidden[Depth - 1], units.d_outputs);
      if constexpr (Depth == 2) middle.backward_hidden(units.hidden[0], units.hidden[1]);
      first.sum_gradient(units.inputs, units.hidden[0]);
      if (d_inputs) {
        float sums[In / kGroups][4] = {};
        first.backward(units.hidden[0], sums);
        store_tile(sums, first.columns, count, at, d_inputs);
      }
      __syncthreads();
    }
    first.add_gradient(d_weights);
    if constexpr (Depth == 2) middle.add_gradient(d_weights + (middle.weights - first.weights));
    last.add_gradient(d_weights + (last.weights - first.weights));
  }
};

// The shapes of a hash grid's geometry and colour, and of a proposal.
using GeometryNetwork = Network<32, 64, 1, 16>;
using ColorNetwork = Network<32, 64, 2, 8>;
using ProposalNetwork = Network<16, 16, 1, 8>;

NC_LARGE_KERNEL(128)
geometry_network(const float4* weights, int input_rows, int output_rows, const float* inputs,
                 i64 count, float* outputs) {
  GeometryNetwork(weights, input_rows, output_rows).forward(inputs, count, outputs);
}

NC_LARGE_KERNEL(128)
geometry_network_backward(const float4* weights, int input_rows, int output_rows,
                          const float* inputs, i64 count, const float* d_outputs, float* d_weights,
                          float* d_inputs) {
  GeometryNetwork(weights, input_rows, output_rows)
      .backward(inputs, count, d_outputs, d_weights, d_inputs);
}

NC_LARGE_KERNEL(128)
color_network(const float4* weights, int input_rows, int output_rows, const float* inputs,
              i64 count, float* outputs) {
  ColorNetwork(weights, input_rows, output_rows).forward(inputs, count, outputs);
}

NC_LARGE_KERNEL(128)
color_network_backward(const float4* weights, int input_rows, int output_rows, const float* inputs,
                       i64 count, const float* d_outputs, float* d_weights, float* d_inputs) {
  ColorNetwork(weights, input_rows, output_rows)
      .backward(inputs, count, d_outputs, d_weights, d_inputs);
}

NC_LARGE_KERNEL(128)
proposal_network(const float4* weights, int input_rows, int output_rows, const float* inputs,
                 i64 count, float* outputs) {
  ProposalNetwork(weights, input_rows, output_rows).forward(inputs, count, outputs);
}

NC_LARGE_KERNEL(128)
proposal_network_backward(const float4* weights, int input_rows, int output_rows,
                          const float* inputs, i64 count, const float* d_outputs, float* d_weights,
                          float* d_inputs) {
  ProposalNetwork(weights, input_rows, output_rows)
      .backward(inputs, count, d_outputs, d_weights, d_inputs);
}

}  // namespace nc
