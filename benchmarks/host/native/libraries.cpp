// What torch needs of cuBLAS. build.py makes each of its products call `card_matrix_product`.
#include "card.h"

namespace {

// A handle of cuBLAS or cuBLASLt. Products are taken to run on the default stream.
int create(void** handle) {
  *handle = card::new_handle();
  return 0;
}

}  // namespace

extern "C" {

int cublasCreate_v2(void** handle) { return create(handle); }

int cublasLtCreate(void** handle) { return create(handle); }

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*,
                                   int* found) {
  *found = 1;
  return 0;
}

void card_matrix_product(const char* name) { card::enqueue(card::kMatrixProducts, nullptr, name); }

}  // extern "C"
