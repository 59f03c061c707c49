// The bindings of kernels.h.
#include <algorithm>

#include "binding.h"
#include "kernels.h"
#include "threads.h"

namespace nc {
namespace {

template <class T>
using Projected = Array<T, -1, projected::kColumns>;
template <class T>
using Image = Array<T, -1, -1, 3>;
using PackedCamera = std::array<float, sizeof(Camera) / sizeof(float)>;

template <class T>
Selection all_splats(const Matrix<T>& splats, int degree = 0) {
  require(degree >= 0 && degree <= kMaxDegree, "the degree of the harmonics must be 0 to 3");
  require(int64_t(splats.shape(1)) >= splat::padded_columns(degree),
          "the splats have too few columns for this degree");
  return {int64_t(splats.shape(0)), int64_t(splats.shape(1))};
}

using Indices = std::optional<List<const int64_t>>;

Selection only(Selection selection, const Indices& indices) {
  if (!indices) return selection;
  const int64_t *first = indices->data(), count = indices->shape(0);
  require(std::all_of(first, first + count,
                      [&](int64_t index) { return index >= 0 && index < selection.count; }),
          "an index is out of range");
  return {count, selection.columns, first};
}

Camera unpack(const PackedCamera& packed) {
  Camera camera;
  std::memcpy(&camera, packed.data(), sizeof camera);
  return camera;
}

using PackedStep = std::array<float, sizeof(AdamStep) / sizeof(float)>;

AdamState adam_state(const Matrix<float>& values, const Matrix<float>& first,
                     const Matrix<float>& second, const std::vector<float>& rates,
                     PackedStep packed, bool sparse) {
  AdamStep step;
  std::memcpy(&step, packed.data(), sizeof step);
  const size_t columns = step.shared_mean == 0.0f ? values.shape(1) : kSharedMomentColumns;
  require(
      first.shape(0) == values.shape(0) && first.shape(1) == columns && same_size(first, second),
      "the moments must match the values");
  require(!rates.empty() && rates.size() % splat::kLine == 0 && rates.size() <= values.shape(1),
          "rates cover a multiple of 16 columns");
  return {first.data(), second.data(), int64_t(columns), rates.data(), int64_t(rates.size()),
          step,         sparse};
}

using SphereArray = Array<float, 4, -1>;

Spheres spheres_of(const SphereArray& spheres, size_t splats) {
  require(spheres.shape(1) == splats, "one sphere is needed for each splat");
  return {spheres.data(), int64_t(splats)};
}

void bind_visibility(nb::module_& module) {
  define(
      module, "bounding_spheres",
      +[](Matrix<const float> splats, Indices indices, SphereArray spheres) {
        nb::gil_scoped_release unlocked;
        bounding_spheres(splats.data(), only(all_splats(splats), indices),
                         spheres_of(spheres, splats.shape(0)));
      });
  define(
      module, "cull",
      +[](SphereArray spheres, Array<const float, -1, 5, 5> planes, List<int64_t> visible) {
        std::vector<Frustum> frustums(planes.shape(0));
        std::memcpy(frustums.data(), planes.data(), frustums.size() * sizeof(Frustum));
        nb::gil_scoped_release unlocked;
        return cull(spheres_of(spheres, visible.shape(0)), frustums, visible.data());
      });
  define(
      module, "tally_view",
      +[](Projected<const float> projected, Projected<const float> d_projected, Indices indices,
          int column, std::array<float, 3> factors, List<float> gradient, List<float> views,
          List<float> weight) {
        const Selection selection = only({int64_t(views.shape(0)), 1}, indices);
        require(int64_t(projected.shape(0)) == selection.count &&
                    same_size(projected, d_projected) && gradient.shape(0) == views.shape(0) &&
                    weight.shape(0) == views.shape(0),
                "the sums must match the splats");
        require(column >= 0 && column + 1 < projected::kColumns, "no such pair of columns");
        nb::gil_scoped_release unlocked;
        tally_view(projected.data(), d_projected.data(), selection,
                   {gradient.data(), views.data(), weight.data(), column, factors[0], factors[1],
                    factors[2]});
      });
}

void bind_projection(nb::module_& module) {
  define(
      module, "project",
      +[](Matrix<const float> splats, Indices indices, int degree, PackedCamera camera,
          Projected<float> out) {
        const Selection selection = only(all_splats(splats, degree), indices);
        require(int64_t(out.shape(0)) == selection.count,
                "one projected splat is needed for each splat");
        nb::gil_scoped_release unlocked;
        project(splats.data(), selection, degree, unpack(camera), out.data());
      });
  define(
      module, "project_backward",
      +[](Matrix<const float> splats, Indices indices, int degree, PackedCamera camera,
          Projected<const float> d_projected, Matrix<float> d_splats) {
        const Selection selection = only(all_splats(splats, degree), indices);
        require(int64_t(d_projected.shape(0)) == selection.count && same_size(splats, d_splats),
                "the gradients must match the splats");
        nb::gil_scoped_release unlocked;
        project_backward(splats.data(), selection, degree, unpack(camera), d_projected.data(),
                         d_splats.data());
      });
  define(
      module, "project_update",
      +[](Matrix<float> splats, Indices indices, int degree, PackedCamera camera,
          Projected<const float> d_projected, Matrix<float> first, Matrix<float> second,
          std::vector<float> rates, PackedStep step, bool sparse,
          std::optional<SphereArray> spheres) {
        const Selection selection = only(all_splats(splats, degree), indices);
        require(int64_t(d_projected.shape(0)) == selection.count,
                "the gradients must match the splats");
        require(int(rates.size()) == splat::padded_columns(degree), "rates must match the degree");
        nb::gil_scoped_release unlocked;
        project_update(splats.data(), selection, degree, unpack(camera), d_projected.data(),
                       adam_state(splats, first, second, rates, step, sparse),
                       spheres ? spheres_of(*spheres, splats.shape(0)) : Spheres{});
      });
}

// The table, its number of views, the masks, and their sizes or ends.
using ListingArrays = std::tuple<List<const float>, int, Matrix<int>, Matrix<int64_t>>;

PieceTable table_of(const ListingArrays& arrays, const Selection& all) {
  const auto& [table, views, masks, ends] = arrays;
  const size_t pieces = masks.shape(0);
  require(views > 0 && table.nbytes() == views * sizeof(BatchView) + pieces * sizeof(PieceRows) &&
              int64_t(masks.shape(1)) == divide_up(all.count, kMaskBits) && same_size(masks, ends),
          "the masks must match the splats and the pieces");
  const PieceTable batch(table.data(), views);
  for (const BatchView* view = batch.views; view < batch.views + views; ++view)
    require(view->first_piece >= 0 && view->end_piece <= pieces, "a view has no such piece");
  return batch;
}

PieceLists lists_of(const ListingArrays& arrays, size_t rows) {
  const auto& [table, views, masks, ends] = arrays;
  require(int64_t(rows) == (ends.size() ? ends.data()[ends.size() - 1] : 0),
          "one row is needed for each splat that a piece lists");
  return {masks.data(), ends.data(), int64_t(masks.shape(1))};
}

using TallyArrays =
    std::optional<std::tuple<List<float>, List<float>, List<float>, int, float, float>>;

PieceGradients gradients_of(const ListingArrays& arrays, const Selection& all,
                            const Projected<const float>& d_projected, const TallyArrays& sums) {
  BatchTally tally{};
  if (sums) {
    const auto& [gradient, views, weight, column, gradient_factor, weight_factor] = *sums;
    for (size_t size : {gradient.shape(0), views.shape(0), weight.shape(0)})
      require(int64_t(size) == all.count, "the sums must match the splats");
    require(column >= 0 && column + 1 < projected::kColumns, "no such pair of columns");
    tally = {gradient.data(), views.data(), weight.data(), column, gradient_factor, weight_factor};
  }
  return {table_of(arrays, all), lists_of(arrays, d_projected.shape(0)), d_projected.data(), tally};
}

void bind_pieces(nb::module_& module) {
  define(
      module, "mark_pieces", +[](Matrix<const float> splats, ListingArrays arrays) {
        const Selection all = all_splats(splats);
        nb::gil_scoped_release unlocked;
        mark_pieces(splats.data(), all, table_of(arrays, all), std::get<2>(arrays).data(),
                    std::get<3>(arrays).data());
      });
  define(
      module, "project_pieces",
      +[](Matrix<const float> splats, int degree, ListingArrays arrays, Projected<float> out) {
        const Selection all = all_splats(splats, degree);
        nb::gil_scoped_release unlocked;
        project_pieces(splats.data(), all, degree, table_of(arrays, all),
                       lists_of(arrays, out.shape(0)), out.data());
      });
  define(
      module, "project_pieces_backward",
      +[](Matrix<const float> splats, int degree, ListingArrays arrays,
          Projected<const float> d_projected, TallyArrays sums, Matrix<float> d_splats) {
        const Selection all = all_splats(splats, degree);
        require(same_size(splats, d_splats), "the gradients must match the splats");
        nb::gil_scoped_release unlocked;
        project_pieces_backward(splats.data(), all, degree,
                                gradients_of(arrays, all, d_projected, sums), d_splats.data());
      });
  define(
      module, "project_pieces_update",
      +[](Matrix<float> splats, int degree, ListingArrays arrays,
          Projected<const float> d_projected, TallyArrays sums, Matrix<float> first,
          Matrix<float> second, std::vector<float> rates, PackedStep step, bool sparse) {
        const Selection all = all_splats(splats, degree);
        require(int(rates.size()) == splat::padded_columns(degree), "rates must match the degree");
        nb::gil_scoped_release unlocked;
        project_pieces_update(splats.data(), all, degree,
                              gradients_of(arrays, all, d_projected, sums),
                              adam_state(splats, first, second, rates, step, sparse));
      });
}

template <class T>
using GaussianArrays =
    std::tuple<Array<T, -1, 3>, Array<T, -1, 4>, Array<T, -1, 3>, List<T>, Matrix<T>>;

// Colours with no columns stand for none.
template <class T>
Gaussians<T> gaussians_of(const GaussianArrays<T>& arrays, int degree, size_t count) {
  const auto& [means, quats, scales, opacities, colors] = arrays;
  for (size_t size :
       {means.shape(0), quats.shape(0), scales.shape(0), opacities.shape(0), colors.shape(0)})
    require(size == count, "every array must have one entry for each splat");
  require(degree >= kPlainColor && degree <= kMaxDegree,
          "the degree of the harmonics must be 0 to 3");
  const int64_t stride = colors.shape(1);
  require(degree == kPlainColor ? stride == 0 || stride == 3
                                : stride >= 3 * splat::coefficients(degree),
          "the colours do not fit the degree");
  return {means.data(),
          quats.data(),
          scales.data(),
          opacities.data(),
          stride ? colors.data() : nullptr,
          int64_t(count),
          stride};
}

void bind_gaussians(nb::module_& module) {
  define(
      module, "project_gaussians",
      +[](GaussianArrays<const float> arrays, int degree, PackedCamera camera,
          Projected<float> out) {
        const auto gaussians = gaussians_of(arrays, degree, out.shape(0));
        nb::gil_scoped_release unlocked;
        project_gaussians(gaussians, degree, unpack(camera), out.data());
      });
  define(
      module, "project_gaussians_backward",
      +[](GaussianArrays<const float> arrays, int degree, PackedCamera camera,
          Projected<const float> d_projected, GaussianArrays<float> d_arrays) {
        const auto gaussians = gaussians_of(arrays, degree, d_projected.shape(0));
        const auto gradients = gaussians_of(d_arrays, degree, d_projected.shape(0));
        nb::gil_scoped_release unlocked;
        project_gaussians_backward(gaussians, degree, unpack(camera), d_projected.data(),
                                   gradients);
      });
}

template <class T>
using FeatureImage = Array<T, -1, -1, -1>;

template <class AnyImage>
void require_binned(const Projected<const float>& projected, const Tiles& tiles,
                    const AnyImage& image) {
  require(int64_t(projected.shape(0)) == tiles.splat_count &&
              int(image.shape(0)) == tiles.end_row - tiles.first_row &&
              int(image.shape(1)) == tiles.width,
          "the sizes must be those that were binned");
}

template <class AnyImage>
Features features_of(const Matrix<const float>& features, const Tiles& tiles,
                     const AnyImage& image) {
  require(int64_t(features.shape(0)) == tiles.splat_count && features.shape(1) > 0 &&
              features.shape(1) == image.shape(2),
          "the features must match the splats and the image");
  return {features.data(), int(features.shape(1))};
}

void bind_blend(nb::module_& module) {
  nb::class_<Tiles>(module, "Tiles").def_ro("pair_count", &Tiles::pair_count);
  define(
      module, "bin", +[](Projected<const float> projected, int width, int first_row, int end_row) {
        require(width >= 0 && first_row <= end_row, "an image cannot have a negative size");
        nb::gil_scoped_release unlocked;
        return Tiles(projected.data(), projected.shape(0), width, first_row, end_row);
      });
  define(
      module, "blend",
      +[](Projected<const float> projected, Tiles& tiles, Color background, Image<float> image) {
        require_binned(projected, tiles, image);
        nb::gil_scoped_release unlocked;
        blend(projected.data(), tiles, background, image.data());
      });
  define(
      module, "blend_features",
      +[](Projected<const float> projected, Tiles& tiles, Matrix<const float> features,
          FeatureImage<float> image) {
        require_binned(projected, tiles, image);
        nb::gil_scoped_release unlocked;
        blend_features(projected.data(), tiles, features_of(features, tiles, image), image.data());
      });
  define(
      module, "blend_features_backward",
      +[](Projected<const float> projected, const Tiles& tiles, Matrix<const float> features,
          FeatureImage<const float> image, FeatureImage<const float> d_image, bool absgrad,
          Projected<float> d_projected, Matrix<float> d_features) {
        require_binned(projected, tiles, image);
        require(tiles.sorted && same_size(image, d_image) && image.shape(2) == d_image.shape(2) &&
                    same_size(projected, d_projected) && same_size(features, d_features),
                "the sizes must be those of the forward pass");
        nb::gil_scoped_release unlocked;
        blend_features_backward(projected.data(), tiles, features_of(features, tiles, image),
                                image.data(), d_image.data(), absgrad, d_projected.data(),
                                d_features.data());
      });
  define(
      module, "rasterize_backward",
      +[](Projected<const float> projected, const Tiles& tiles, Image<const float> image,
          Image<const float> d_image, bool absgrad, Projected<float> d_projected) {
        require_binned(projected, tiles, image);
        require(tiles.sorted && same_size(image, d_image) && same_size(projected, d_projected),
                "the sizes must be those of the forward pass");
        nb::gil_scoped_release unlocked;
        blend_backward(projected.data(), tiles, image.data(), d_image.data(), absgrad,
                       d_projected.data());
      });
}

void bind_surfaces(nb::module_& module) {
  define(
      module, "planes",
      +[](Matrix<const float> splats, Indices indices, PackedCamera camera,
          Array<float, -1, 3> out) {
        const Selection selection = only(all_splats(splats), indices);
        require(int64_t(out.shape(0)) == selection.count, "one plane is needed for each splat");
        nb::gil_scoped_release unlocked;
        planes(splats.data(), selection, unpack(camera), out.data());
      });
  define(
      module, "planes_backward",
      +[](Matrix<const float> splats, Indices indices, PackedCamera camera,
          Array<const float, -1, 3> d_planes, Matrix<float> d_splats) {
        const Selection selection = only(all_splats(splats), indices);
        require(int64_t(d_planes.shape(0)) == selection.count && same_size(splats, d_splats),
                "the gradients must match the splats");
        nb::gil_scoped_release unlocked;
        planes_backward(splats.data(), selection, unpack(camera), d_planes.data(), d_splats.data());
      });
  define(
      module, "median_planes",
      +[](Projected<const float> projected, Tiles& tiles, Matrix<float> values,
          Matrix<int32_t> chosen) {
        require_binned(projected, tiles, values);
        require(same_size(values, chosen), "both images must have one size");
        nb::gil_scoped_release unlocked;
        median_planes(projected.data(), tiles, values.data(), chosen.data());
      });
  define(
      module, "agreement",
      +[](Projected<const float> projected, const Tiles& tiles, Matrix<const float> depths,
          std::array<float, 3> rule, Matrix<float> image, Projected<float> d_projected) {
        require_binned(projected, tiles, depths);
        require(tiles.sorted && same_size(depths, image) && same_size(projected, d_projected),
                "the sizes must be those of a blend");
        nb::gil_scoped_release unlocked;
        agreement(projected.data(), tiles, depths.data(), {rule[0], rule[1], rule[2]}, image.data(),
                  d_projected.data());
      });
}

void bind_loss(nb::module_& module) {
  define(
      module, "photometric_loss",
      +[](Image<const float> image, Array<const uint8_t, -1, -1, -1> target,
          std::optional<Matrix<const uint8_t>> valid, Color background, int first_row, int end_row,
          int first_own, int end_own, float l1_weight, float ssim_weight, Image<float> d_image) {
        require(same_size(image, target) && same_size(image, d_image) &&
                    (!valid || same_size(image, *valid)),
                "the image, its target and its mask must have one size");
        require(target.shape(2) == 3 || target.shape(2) == 4, "targets are RGB or RGBA");
        require(first_row >= 0 && end_row <= int(image.shape(0)), "rows outside the image");
        require(0 <= first_own && first_own <= end_own && end_own <= int(image.shape(0)),
                "own rows outside the image");
        nb::gil_scoped_release unlocked;
        return photometric_loss(
            {image.data(), target.data(), valid ? valid->data() : nullptr, int(image.shape(0)),
             int(image.shape(1)), int(target.shape(2)), background, first_row, end_row, first_own,
             end_own, l1_weight, ssim_weight},
            d_image.data());
      });
}

void bind_optimizer(nb::module_& module) {
  define(
      module, "adam",
      +[](Matrix<float> values, Matrix<float> gradient, Matrix<float> first, Matrix<float> second,
          Indices indices, std::vector<float> rates, PackedStep step, bool sparse) {
        require(same_size(values, gradient), "the gradient must match the values");
        nb::gil_scoped_release unlocked;
        adam(values.data(), gradient.data(),
             only({int64_t(values.shape(0)), int64_t(values.shape(1))}, indices),
             adam_state(values, first, second, rates, step, sparse));
      });
  define(
      module, "shrink_backward",
      +[](Matrix<const float> splats, float opacity_weight, float scale_weight,
          Matrix<float> d_splats) {
        require(same_size(splats, d_splats), "the gradient must match the splats");
        nb::gil_scoped_release unlocked;
        shrink_backward(splats.data(), all_splats(splats), opacity_weight, scale_weight,
                        d_splats.data());
      });
  define(
      module, "perturb", +[](Matrix<float> splats, float strength, uint32_t key) {
        nb::gil_scoped_release unlocked;
        perturb(splats.data(), all_splats(splats), strength, key);
      });
}

}  // namespace

void bind_splats(nb::module_& module) {
  bind_visibility(module);
  bind_projection(module);
  bind_pieces(module);
  bind_gaussians(module);
  bind_blend(module);
  bind_surfaces(module);
  bind_loss(module);
  bind_optimizer(module);
}

}  // namespace nc
