// Projecting a batch's views into a list for each piece. A splat's row is read once for them all.
#include <utility>

#include "buffer.h"
#include "project.h"

namespace nc {
namespace {

// Few enough that their rows and gradients stay in the cache from one view to the next.
constexpr int kSplatsAtOnce = 512;
constexpr unsigned kEveryLane = (1u << kLanes) - 1;

void mark_range(const float* splats, int64_t stride, int64_t begin, int64_t end,
                const PieceTable& batch, int64_t words, int* masks, int64_t* sizes) {
  const int pieces = int(batch.views[batch.view_count - 1].end_piece);
  for (int piece = 0; piece < pieces; ++piece)
    for (int64_t word = begin / kMaskBits; word < divide_up(end, kMaskBits); ++word)
      sizes[piece * words + word] = masks[piece * words + word] = 0;
  for (int64_t first = begin; first < end; first += kLanes) {
    for (int64_t i = first + 2 * kLanes; i < std::min(end, first + 3 * kLanes); ++i)
      __builtin_prefetch(splats + i * stride);
    Vec row[kFirstLine], out[projected::kColumns];
    consecutive_rows(splats, stride, first, end).load<kFirstLine>(row);
    const Mask exists = to_float(lane_numbers()) < float(end - first);
    for (const BatchView* view = batch.views; view < batch.views + batch.view_count; ++view) {
      const Mask near = exists & (misses_frustum(view->frustum, row) == 0.0f);
      if (!any(near)) continue;
      const Mask visible = near & project_geometry(row, view->camera, out);
      for (int piece = int(view->first_piece); piece < int(view->end_piece); ++piece) {
        const unsigned bits = lane_bits(visible & batch.rows(piece).overlaps(out));
        masks[piece * words + first / kMaskBits] |= int(bits << first % kMaskBits);
        sizes[piece * words + first / kMaskBits] += __builtin_popcount(bits);
      }
    }
  }
}

template <int Degree>
void list_range(const float* splats, int64_t stride, int64_t begin, int64_t end,
                const PieceTable& batch, const PieceLists& lists, float* projected) {
  constexpr int kColumns = splat::padded_columns(Degree);
  for (int64_t first = begin; first < end; first += kLanes) {
    Vec row[kColumns], out[projected::kColumns];
    bool loaded = false;
    for (const BatchView* view = batch.views; view < batch.views + batch.view_count; ++view) {
      alignas(64) float rows[kLanes][projected::kColumns];
      bool made = false;
      for (int piece = int(view->first_piece); piece < int(view->end_piece); ++piece) {
        const unsigned bits = lists.bits(piece, first);
        if (!(bits & kEveryLane)) continue;
        if (!std::exchange(loaded, true)) {
          for (int64_t i = first + kLanes; i < std::min(end, first + 2 * kLanes); ++i)
            prefetch_row<kColumns>(splats + i * stride);
          consecutive_rows(splats, stride, first, end).load<kColumns>(row);
        }
        if (!std::exchange(made, true)) {
          project_geometry(row, view->camera, out);
          const ViewColor<Degree, Vec> seen(row, view->camera);
          for (int c = 0; c < 3; ++c) out[projected::kColor + c] = seen.color[c];
          consecutive_rows(rows[0], projected::kColumns, 0, kLanes).store<projected::kColumns>(out);
        }
        float* to =
            projected + (lists.end(piece, first) - __builtin_popcount(bits)) * projected::kColumns;
        for (unsigned left = bits & kEveryLane; left; left &= left - 1, to += projected::kColumns)
          std::memcpy(to, rows[__builtin_ctz(left)], sizeof rows[0]);
      }
    }
  }
}

// The splats of a range that one view lists, with their gradients summed over its pieces.
struct Listed {
  int count = 0;
  int64_t indices[kSplatsAtOnce];
  float d_splats[kSplatsAtOnce][projected::kColumns];

  Listed(const BatchView& view, const PieceLists& lists, int64_t begin, int64_t end,
         const float* d_projected) {
    const int first_piece = int(view.first_piece), end_piece = int(view.end_piece);
    for (int64_t first = begin; first < end; first += kMaskBits) {
      unsigned in_any = 0, so_far = 0;
      for (int piece = first_piece; piece < end_piece; ++piece) in_any |= lists.bits(piece, first);
      for (int piece = first_piece; piece < end_piece; ++piece) {
        const unsigned bits = lists.bits(piece, first);
        const float* from = d_projected + (lists.end(piece, first) - __builtin_popcount(bits)) *
                                              projected::kColumns;
        if (!so_far && bits == in_any) {  // as for a view that is not cut
          std::memcpy(d_splats + count, from, __builtin_popcount(bits) * sizeof d_splats[0]);
        } else {
          for (unsigned left = bits; left; left &= left - 1, from += projected::kColumns) {
            const unsigned bit = left & -left;
            float* to = d_splats[count + __builtin_popcount(in_any & (bit - 1))];
            for (int c = 0; c < projected::kColumns; ++c)
              to[c] = so_far & bit ? to[c] + from[c] : from[c];
          }
        }
        so_far |= bits;
      }
      for (; in_any; in_any &= in_any - 1) indices[count++] = first + __builtin_ctz(in_any);
    }
  }
};

// Tallies each view, and calls `take` as for_gradients does.
template <int Degree, class Prefetch, class Take>
void for_views(const float* splats, int64_t stride, int64_t begin, int64_t end,
               const PieceGradients& given, const Prefetch& prefetch, const Take& take) {
  const PieceTable& batch = given.batch;
  const BatchTally& tally = given.tally;
  for (const BatchView* view = batch.views; view < batch.views + batch.view_count; ++view) {
    const Listed listed(*view, given.lists, begin, end, given.d_projected);
    for (int i = 0; tally.gradient && i < listed.count; ++i) {
      const float* d_splat = listed.d_splats[i];
      tally.add(listed.indices[i], view->camera, d_splat[tally.column], d_splat[tally.column + 1],
                d_splat[projected::kWeight]);
    }
    for_gradients<Degree>(splats, {listed.count, stride, listed.indices}, 0, listed.count,
                          view->camera, listed.d_splats[0], prefetch, take);
  }
}

template <int Degree>
void range_backward(const float* splats, int64_t stride, int64_t begin, int64_t end,
                    const PieceGradients& given, float* d_splats) {
  constexpr int kColumns = splat::padded_columns(Degree);
  for_views<Degree>(
      splats, stride, begin, end, given,
      [&](int64_t row) { prefetch_row<kColumns>(d_splats + row * stride); },
      [&](int lanes, const auto& index, const Vec* d_row) {
        Rows(d_splats, stride, lanes, index).template store<kColumns, true>(d_row);
      });
}

template <int Degree>
void range_update(float* splats, int64_t stride, int64_t begin, int64_t end,
                  const PieceGradients& given, const AdamState& state) {
  constexpr int kColumns = splat::padded_columns(Degree);
  static thread_local Buffer<float> buffer;
  float* sums = buffer.reserve(kSplatsAtOnce * kColumns);
  bool moves[kSplatsAtOnce] = {};
  const RowAdam adam(state);
  for_views<Degree>(
      splats, stride, begin, end, given, [&](int64_t row) { adam.prefetch(row); },
      [&](int lanes, const auto& index, const Vec* d_row) {
        const auto own = [&](int lane) { return index(lane) - begin; };
        for (int lane = 0; lane < lanes; ++lane)
          if (!std::exchange(moves[own(lane)], true))
            std::fill_n(sums + own(lane) * kColumns, kColumns, 0.0f);
        Rows(sums, kColumns, lanes, own).template store<kColumns, true>(d_row);
      });
  alignas(64) static constexpr float kNone[kColumns] = {};
  for (int64_t row = begin, i = 0; row < end; ++row, ++i)
    if (moves[i] || !state.sparse)
      adam.update(row, splats + row * stride, moves[i] ? sums + i * kColumns : kNone);
}

}  // namespace

void mark_pieces(const float* splats, Selection all, const PieceTable& batch, int* masks,
                 int64_t* sizes) {
  run_ranges(all.count, kSplatsPerTask, [&](int64_t begin, int64_t end) {
    mark_range(splats, all.columns, begin, end, batch, divide_up(all.count, kMaskBits), masks,
               sizes);
  });
}

void project_pieces(const float* splats, Selection all, int degree, const PieceTable& batch,
                    const PieceLists& lists, float* projected) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(all.count, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      list_range<decltype(fixed)::value>(splats, all.columns, begin, end, batch, lists, projected);
    });
  });
}

void project_pieces_backward(const float* splats, Selection all, int degree,
                             const PieceGradients& given, float* d_splats) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(all.count, kSplatsAtOnce, [&](int64_t begin, int64_t end) {
      range_backward<decltype(fixed)::value>(splats, all.columns, begin, end, given, d_splats);
    });
  });
}

void project_pieces_update(float* splats, Selection all, int degree, const PieceGradients& given,
                           const AdamState& state) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(all.count, kSplatsAtOnce, [&](int64_t begin, int64_t end) {
      range_update<decltype(fixed)::value>(splats, all.columns, begin, end, given, state);
    });
  });
}

}  // namespace nc
