// Working memory for kernels.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace nc {

// An aligned array that, unlike std::vector, is not cleared.
template <class T>
class Buffer {
 public:
  // Room for `count` elements. Growing drops the contents.
  T* reserve(size_t count) {
    if (count > capacity_ || !data_) {
      capacity_ = 0;
      data_.reset();
      const size_t roomy = count + count / 4;
      const size_t alignment = roomy * sizeof(T) >= kHugePage ? kHugePage : 64;
      const size_t bytes = (roomy * sizeof(T) / alignment + 1) * alignment;
      data_.reset(static_cast<T*>(std::aligned_alloc(alignment, bytes)));
      if (!data_) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)  // scattered accesses would each miss the TLB
      if (alignment == kHugePage) madvise(data(), bytes, MADV_HUGEPAGE);
#endif
      capacity_ = roomy;
    }
    return data();
  }

  T* data() const { return data_.get(); }
  T& operator[](size_t i) const { return data_.get()[i]; }

 private:
  static constexpr size_t kHugePage = 2 << 20;

  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };
  std::unique_ptr<T, Free> data_;
  size_t capacity_ = 0;
};

}  // namespace nc
