// Projecting a batch's views into a list for each piece, a splat a thread and a word of the masks a
// warp. `stride` is a row's length in float4s.
#include "adam.cuh"
#include "project.cuh"

namespace nc {

using PieceLists = PieceListsOf<i64>;

static_assert(kMaskBits == kWarp, "a ballot is a word");

NC_KERNEL(128)
mark_pieces(const float4* splats, i64 count, int stride, const float* table, int views, i64 words,
            int* masks, i64* sizes) {
  const i64 i = thread_number(), word = i / kWarp;
  if (word >= words) return;
  const PieceTable batch(table, views);
  float row[splat::kGeometry];
  load_row<splat::kGeometry>(splats + min(i, count - 1) * stride, row);
  for (const BatchView* view = batch.views; view < batch.views + views; ++view) {
    float out[projected::kColumns] = {};
    const bool visible = i < count && misses_frustum(view->frustum, row) == 0.0f &&
                         Projection<float>(row, view->camera).write(view->camera, out);
    for (int piece = int(view->first_piece); piece < int(view->end_piece); ++piece) {
      const unsigned mask = __ballot_sync(kAllLanes, visible && batch.rows(piece).overlaps(out));
      if (lane_number() == 0)
        masks[piece * words + word] = int(mask), sizes[piece * words + word] = __popc(mask);
    }
  }
}

// Calls visit(view) for each view that lists the splat. A lane skips ahead to its own next one, so
// that the warp's lanes are busy together even when they are in different views.
template <class Visit>
NC_INLINE void for_own_views(const PieceTable& batch, const PieceLists& lists, i64 splat,
                             const Visit& visit) {
  const BatchView* view = batch.views;
  const int pieces = int(view[batch.view_count - 1].end_piece);
  for (int piece = 0;; piece = int(view->end_piece)) {
    while (piece < pieces && !(lists.bits(piece, splat) & 1)) ++piece;
    if (piece == pieces) return;
    while (piece >= int(view->end_piece)) ++view;
    visit(*view);
  }
}

// Calls visit(offset in float4s) for each of the splat's rows in the lists of one view.
template <class Visit>
NC_INLINE void for_own_rows(const BatchView& view, const PieceLists& lists, i64 splat,
                            const Visit& visit) {
  for (int piece = int(view.first_piece); piece < int(view.end_piece); ++piece)
    if (const unsigned bits = lists.bits(piece, splat); bits & 1)
      visit((lists.end(piece, splat) - __popc(bits)) * kProjectedStride);
}

template <int Degree>
NC_INLINE void list_one(const float4* source, const PieceTable& batch, const PieceLists& lists,
                        i64 splat, float4* projected) {
  for_own_views(batch, lists, splat, [&](const BatchView& view) {
    float out[projected::kColumns];
    project_row<Degree>(source, view.camera, out);
    for_own_rows(view, lists, splat,
                 [&](i64 at) { store_row<projected::kColumns>(out, projected + at); });
  });
}

NC_KERNEL(128)
project_pieces(const float4* splats, i64 count, int stride, int degree, const float* table,
               int views, i64 words, const int* masks, const i64* ends, float4* projected) {
  const i64 i = thread_number();
  if (i >= count) return;
  const PieceTable batch(table, views);
  const PieceLists lists{masks, ends, words};
  const float4* source = splats + i * stride;
  if (degree == 0) list_one<0>(source, batch, lists, i, projected);
  if (degree == 1) list_one<1>(source, batch, lists, i, projected);
  if (degree == 2) list_one<2>(source, batch, lists, i, projected);
  if (degree == 3) list_one<3>(source, batch, lists, i, projected);
}

struct Backward {
  PieceTable batch;
  PieceLists lists;
  const float4* d_projected;
  BatchTally tally;

  // Calls take(d_row) with the gradient from each view in which the splat has one.
  template <int Degree, class Take>
  NC_INLINE void for_gradients(const float4* source, i64 splat, const Take& take) const {
    for_own_views(batch, lists, splat, [&](const BatchView& view) {
      float d_out[projected::kColumns] = {};
      for_own_rows(view, lists, splat, [&](i64 at) {
        float part[projected::kColumns];
        load_row<projected::kColumns>(d_projected + at, part);
        for (int c = 0; c < projected::kColumns; ++c) d_out[c] += part[c];
      });
      // By value, as an index into registers that is not a constant would put them in memory.
      const bool absolute = tally.column == projected::kAbsX;
      tally.add(splat, view.camera, absolute ? d_out[projected::kAbsX] : d_out[projected::kX],
                absolute ? d_out[projected::kAbsY] : d_out[projected::kY],
                d_out[projected::kWeight]);
      if (!has_gradient(d_out)) return;
      float d_row[kActive<Degree>] = {};
      gradient_of<Degree>(source, view.camera, d_out, d_row);
      take(d_row);
    });
  }

  template <int Degree>
  NC_INLINE void add(const float4* source, i64 splat, float4* target) const {
    for_gradients<Degree>(source, splat,
                          [&](const float* d_row) { add_to_row<kActive<Degree>>(d_row, target); });
  }

  template <int Degree>
  NC_INLINE void update(float4* values, i64 splat, float4* first, float4* second,
                        const Rates& rates, const AdamStep& step, bool sparse) const {
    float total[kActive<Degree>] = {};
    bool moves = false;
    for_gradients<Degree>(values, splat, [&](const float* d_row) {
#pragma unroll
      for (int c = 0; c < kActive<Degree>; ++c) total[c] += d_row[c];
      moves = true;
    });
    if (moves || !sparse)
      adam_row<kActive<Degree>>(step, sparse, rates, total, values, first, second);
  }
};

NC_LARGE_KERNEL(128)
project_pieces_backward(const float4* splats, i64 count, int stride, int degree, const float* table,
                        int views, i64 words, const int* masks, const i64* ends,
                        const float4* d_projected, float* gradient, float* sightings, float* weight,
                        int column, float gradient_factor, float weight_factor, float4* d_splats) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Backward backward{{table, views},
                          {masks, ends, words},
                          d_projected,
                          {gradient, sightings, weight, column, gradient_factor, weight_factor}};
  const float4* source = splats + i * stride;
  float4* target = d_splats + i * stride;
  if (degree == 0) backward.add<0>(source, i, target);
  if (degree == 1) backward.add<1>(source, i, target);
  if (degree == 2) backward.add<2>(source, i, target);
  if (degree == 3) backward.add<3>(source, i, target);
}

NC_LARGE_KERNEL(128)
project_pieces_update(float4* splats, i64 count, int stride, int degree, const float* table,
                      int views, i64 words, const int* masks, const i64* ends,
                      const float4* d_projected, float* gradient, float* sightings, float* weight,
                      int column, float gradient_factor, float weight_factor, float4* first,
                      float4* second, Rates rates, AdamStep step, int sparse) {
  const i64 i = thread_number();
  if (i >= count) return;
  const Backward backward{{table, views},
                          {masks, ends, words},
                          d_projected,
                          {gradient, sightings, weight, column, gradient_factor, weight_factor}};
  const i64 moment = i * moment_stride(step, stride);
  float4 *values = splats + i * stride, *m = first + moment, *v = second + moment;
  if (degree == 0) backward.update<0>(values, i, m, v, rates, step, sparse);
  if (degree == 1) backward.update<1>(values, i, m, v, rates, step, sparse);
  if (degree == 2) backward.update<2>(values, i, m, v, rates, step, sparse);
  if (degree == 3) backward.update<3>(values, i, m, v, rates, step, sparse);
}

}  // namespace nc
