// The bindings of fields.h.
#include <algorithm>

#include "binding.h"
#include "fields.h"

namespace nc {
namespace {

using Floats1 = List<const float>;
using Triples = Array<const float, -1, 3>;
using Axes = Array<const float, 3, -1>;
using Levels = std::vector<std::array<uint32_t, 3>>;
using Links = Array<const int32_t, -1, -1, -1>;

template <class... Arrays>
bool all_of_length(size_t length, const Arrays&... arrays) {
  return ((arrays.shape(0) == length) && ...);
}

template <class A>
auto data_or_null(const std::optional<A>& array) {
  return array ? array->data() : nullptr;
}

int64_t bound_march(Triples origins, Triples directions, Floats1 near, Floats1 far, Floats1 jitter,
                    List<int32_t> cursor, Array<const uint8_t, -1, -1, -1, -1> occupied,
                    std::array<float, 6> box, float step, float cone, int limit,
                    List<int64_t> offsets, List<int64_t> rays, List<float> starts,
                    List<float> ends) {
  const size_t count = origins.shape(0), side = occupied.shape(1);
  require(all_of_length(count, directions, near, far, jitter, cursor) &&
              offsets.shape(0) == count + 1 && all_of_length(rays.shape(0), starts, ends),
          "the rays' arrays must have one length");
  require(occupied.size() > 0 && occupied.size() < INT32_MAX && occupied.shape(2) == side &&
              occupied.shape(3) == side,
          "the grid's levels must be cubes");
  require(step > 0 && cone >= 0 && limit > 0, "steps must be positive");
  MarchGrid grid{{},
                 {},
                 int(side),
                 int(occupied.shape(0)),
                 step,
                 cone,
                 float(std::log1p(double(cone)) / std::log(2.0))};
  for (int i = 0; i < 3; ++i) {
    grid.center[i] = (box[i] + box[3 + i]) / 2;
    grid.inverse_half_size[i] = 2 / (box[3 + i] - box[i]);
  }
  nb::gil_scoped_release unlocked;
  return march({int64_t(count), origins.data(), directions.data(), near.data(), far.data(),
                jitter.data(), cursor.data()},
               grid, occupied.data(), limit,
               {int64_t(rays.shape(0)), offsets.data(), rays.data(), starts.data(), ends.data()});
}

// `edges` are the starts, the ends, and both again in the spacing of the distortion.
PackedSamples packed(List<const int64_t> offsets, const std::array<Floats1, 4>& edges,
                     Floats1 sigma, const std::optional<Triples>& rgb) {
  const size_t count = sigma.shape(0);
  const int64_t *first = offsets.data(), *last = first + offsets.shape(0);
  require(all_of_length(count, edges[0], edges[1], edges[2], edges[3]) &&
              (!rgb || rgb->shape(0) == count),
          "there must be one density and colour for each sample");
  require(first != last && *first == 0 && last[-1] == int64_t(count) && std::is_sorted(first, last),
          "the offsets must rise from 0 to the number of samples");
  return {last - first - 1, first,           edges[0].data(), edges[1].data(),
          edges[2].data(),  edges[3].data(), sigma.data(),    data_or_null(rgb)};
}

void bound_composite(List<const int64_t> offsets, std::array<Floats1, 4> edges, Floats1 sigma,
                     std::optional<Triples> rgb, List<float> weights, List<float> transmittance,
                     Array<float, -1, ray::kColumns> sums) {
  const PackedSamples in = packed(offsets, edges, sigma, rgb);
  require(all_of_length(sigma.shape(0), weights, transmittance) && all_of_length(in.rays, sums),
          "the results must match the samples");
  nb::gil_scoped_release unlocked;
  composite(in, weights.data(), transmittance.data(), sums.data());
}

void bound_composite_backward(List<const int64_t> offsets, std::array<Floats1, 4> edges,
                              Floats1 sigma, std::optional<Triples> rgb, Floats1 weights,
                              Floats1 transmittance, Array<const float, -1, ray::kColumns> d_sums,
                              std::optional<Floats1> d_weights, List<float> d_sigma,
                              Array<float, -1, 3> d_rgb) {
  const PackedSamples in = packed(offsets, edges, sigma, rgb);
  const size_t count = sigma.shape(0);
  require(all_of_length(count, weights, transmittance, d_sigma) && all_of_length(in.rays, d_sums) &&
              (!d_weights || d_weights->shape(0) == count) && (!rgb || d_rgb.shape(0) == count),
          "the gradients must match the samples");
  nb::gil_scoped_release unlocked;
  composite_backward(in, weights.data(), transmittance.data(), d_sums.data(),
                     data_or_null(d_weights), d_sigma.data(), d_rgb.data());
}

void bound_resample(Matrix<const float> edges, Matrix<const float> weights, Floats1 jitter,
                    Matrix<float> new_edges) {
  require(all_of_length(edges.shape(0), weights, jitter, new_edges) && weights.shape(1) > 0 &&
              edges.shape(1) == weights.shape(1) + 1 && new_edges.shape(1) > 0,
          "each ray needs one edge more than it has weights");
  nb::gil_scoped_release unlocked;
  resample(edges.data(), weights.data(), jitter.data(), edges.shape(0), int(weights.shape(1)),
           int(new_edges.shape(1)) - 1, new_edges.data());
}

Points points_of(const Axes& positions) { return {positions.data(), int64_t(positions.shape(1))}; }

template <class T, class F>
std::vector<HashLevel> checked(const Levels& given, const Axes& positions,
                               const Array<T, -1, 2>& table, const Matrix<F>& features) {
  require(features.shape(0) >= 2 * given.size() && features.shape(1) == positions.shape(1),
          "each level needs two rows of features");
  std::vector<HashLevel> levels;
  for (const auto& [cells, first, size] : given) {
    require(cells > 0 && cells < 1 << 20 && size > 0 && size_t(first) + size <= table.shape(0),
            "a level lies outside the table");
    levels.push_back({cells, first, size});
  }
  return levels;
}

void bound_hash_encode(Axes positions, Levels given, Array<const float, -1, 2> table,
                       Matrix<float> features) {
  const auto levels = checked(given, positions, table, features);
  nb::gil_scoped_release unlocked;
  hash_encode(points_of(positions), levels, table.data(), features.data());
}

void bound_hash_encode_backward(Axes positions, Levels given, Array<const float, -1, 2> table,
                                Matrix<const float> d_features, Array<float, -1, 2> d_table,
                                std::optional<Array<float, 3, -1>> d_positions) {
  const auto levels = checked(given, positions, table, d_features);
  require(same_size(table, d_table) && (!d_positions || same_size(positions, *d_positions)),
          "the gradients must match the table and the positions");
  nb::gil_scoped_release unlocked;
  hash_encode_backward(points_of(positions), levels, d_features.data(), d_table.data());
  if (d_positions)
    hash_encode_position_gradient(points_of(positions), levels, table.data(), d_features.data(),
                                  d_positions->data());
}

Voxels voxels_of(const Links& links, size_t rows) {
  const size_t side = links.shape(0);
  require(side >= 2 && side <= kMaxVoxelSide && links.shape(1) == side && links.shape(2) == side &&
              rows > 0,
          "the links must be a cube of 2 to 1024 a side, into a table that is not empty");
  return {links.data(), int(side), int64_t(rows)};
}

void bound_voxel_lookup(Axes positions, std::optional<Axes> directions, Links links,
                        Array<const float, -1, kVoxelColumns> table, Matrix<float> values) {
  require((!directions || same_size(positions, *directions)) &&
              values.shape(0) == (directions ? 4 : 1) && values.shape(1) == positions.shape(1),
          "the directions and values must match the positions");
  const Voxels voxels = voxels_of(links, table.shape(0));
  nb::gil_scoped_release unlocked;
  voxel_lookup(points_of(positions), data_or_null(directions), voxels, table.data(), values.data());
}

void bound_voxel_lookup_backward(Axes positions, Axes directions, Links links,
                                 Array<const float, 4, -1> d_values,
                                 Array<float, -1, kVoxelColumns> d_table) {
  require(same_size(positions, directions) && d_values.shape(1) == positions.shape(1),
          "the directions and gradients must match the positions");
  const Voxels voxels = voxels_of(links, d_table.shape(0));
  nb::gil_scoped_release unlocked;
  voxel_lookup_backward(points_of(positions), directions.data(), voxels, d_values.data(),
                        d_table.data());
}

template <class T>
void check_network(const std::vector<int>& widths, const Floats1& weights,
                   const Matrix<const float>& inputs, const Matrix<T>& outputs) {
  require(widths.size() >= 2, "a network needs a layer");
  size_t count = 0;
  for (size_t i = 0; i < widths.size(); ++i) {
    require(widths[i] > 0 && widths[i] <= 1024, "a layer has 1 to 1024 units");
    if (i) count += widths[i - 1] * widths[i];
  }
  require(weights.shape(0) == count && int(inputs.shape(0)) == widths.front() &&
              int(outputs.shape(0)) == widths.back() && inputs.shape(1) == outputs.shape(1),
          "the weights, inputs and outputs must match the widths");
}

void bound_mlp(std::vector<int> widths, Floats1 weights, Matrix<const float> inputs,
               Matrix<float> outputs) {
  check_network(widths, weights, inputs, outputs);
  nb::gil_scoped_release unlocked;
  mlp(widths, weights.data(), inputs.data(), inputs.shape(1), outputs.data());
}

void bound_mlp_backward(std::vector<int> widths, Floats1 weights, Matrix<const float> inputs,
                        Matrix<const float> d_outputs, List<float> d_weights,
                        std::optional<Matrix<float>> d_inputs) {
  check_network(widths, weights, inputs, d_outputs);
  require(d_weights.shape(0) == weights.shape(0) && (!d_inputs || same_size(inputs, *d_inputs)),
          "the gradients must match the weights and the inputs");
  nb::gil_scoped_release unlocked;
  mlp_backward(widths, weights.data(), inputs.data(), inputs.shape(1), d_outputs.data(),
               d_weights.data(), data_or_null(d_inputs));
}

}  // namespace

void bind_fields(nb::module_& module) {
  define(module, "march", bound_march);
  define(module, "composite", bound_composite);
  define(module, "composite_backward", bound_composite_backward);
  define(module, "resample", bound_resample);
  define(module, "hash_encode", bound_hash_encode);
  define(module, "hash_encode_backward", bound_hash_encode_backward);
  define(module, "voxel_lookup", bound_voxel_lookup);
  define(module, "voxel_lookup_backward", bound_voxel_lookup_backward);
  define(module, "mlp", bound_mlp);
  define(module, "mlp_backward", bound_mlp_backward);
}

}  // namespace nc
