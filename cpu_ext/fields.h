// The operations of radiance fields. nerfcore/kernels/fields.py specifies each.
#pragma once

#include <vector>

#include "maths.h"

namespace nc {

struct MarchRays {
  int64_t count;
  const float *origins, *directions, *near, *far, *jitter;
  int32_t* cursor;
};
struct MarchedSamples {
  int64_t capacity;
  int64_t *offsets, *rays;
  float *starts, *ends;
};
// Returns the number of samples.
int64_t march(const MarchRays& rays, const MarchGrid& grid, const uint8_t* occupied, int limit,
              const MarchedSamples& out);

struct PackedSamples {
  int64_t rays;
  const int64_t* offsets;
  const float *starts, *ends, *spaced_starts, *spaced_ends;
  const float *sigma, *rgb;  // rgb may be null
};
void composite(const PackedSamples& in, float* weights, float* transmittance, float* sums);
void composite_backward(const PackedSamples& in, const float* weights, const float* transmittance,
                        const float* d_sums, const float* d_weights, float* d_sigma, float* d_rgb);

void resample(const float* edges, const float* weights, const float* jitter, int64_t rays,
              int intervals, int new_intervals, float* new_edges);

// Arrays with a row for each axis or feature, and a column for each of `count` points.
struct Points {
  const float* positions;
  int64_t count;
};

struct HashLevel {
  uint32_t cells, first, size;  // a side; its first entry in the table; its entries
};
void hash_encode(Points points, const std::vector<HashLevel>& levels, const float* table,
                 float* features);
void hash_encode_backward(Points points, const std::vector<HashLevel>& levels,
                          const float* d_features, float* d_table);
void hash_encode_position_gradient(Points points, const std::vector<HashLevel>& levels,
                                   const float* table, const float* d_features, float* d_positions);

struct Voxels {
  const int32_t* links;
  int side;
  int64_t rows;
};
// Without directions, only the first of the four rows of `values` is written.
void voxel_lookup(Points points, const float* directions, Voxels voxels, const float* table,
                  float* values);
void voxel_lookup_backward(Points points, const float* directions, Voxels voxels,
                           const float* d_values, float* d_table);

void mlp(const std::vector<int>& widths, const float* weights, const float* inputs, int64_t count,
         float* outputs);
// d_inputs may be null.
void mlp_backward(const std::vector<int>& widths, const float* weights, const float* inputs,
                  int64_t count, const float* d_outputs, float* d_weights, float* d_inputs);

}  // namespace nc
