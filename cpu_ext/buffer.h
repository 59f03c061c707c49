// Working memory for kernels.
#pragma once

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
      data_.reset(static_cast<T*>(std::aligned_alloc(64, (roomy * sizeof(T) / 64 + 1) * 64)));
      if (!data_) throw std::bad_alloc();
      capacity_ = roomy;
    }
    return data();
  }

  T* data() const { return data_.get(); }
  T& operator[](size_t i) const { return data_.get()[i]; }

 private:
  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };
  std::unique_ptr<T, Free> data_;
  size_t capacity_ = 0;
};

}  // namespace nc
