// Uninitialised storage that starts on a cache line.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

#include "kernels/matrix.h"

namespace cover_fast::cpu::engine {

using Ids = std::vector<int32_t>;

enum class Pages { kSmall, kHuge };

template <class T>
class Array {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Array() = default;

  // Huge pages spare the TLB when weights stream past.
  explicit Array(int64_t count, Pages pages = Pages::kSmall) {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t bytes = std::max<int64_t>(count, 1) * sizeof(T);
    const bool huge = pages == Pages::kHuge && bytes >= kHugePage;
    void* memory = nullptr;
    if (posix_memalign(&memory, huge ? kHugePage : 64, bytes)) throw std::bad_alloc();
    data_.reset(static_cast<T*>(memory));
#if defined(MADV_HUGEPAGE)
    if (huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  }

  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data_.get()[i]; }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
};

// An array [rows, width].
template <class T>
class Table {
 public:
  Table() = default;
  Table(int64_t rows, int64_t width, Pages pages = Pages::kSmall)
      : array_(rows * width, pages), rows_(rows), width_(width) {}
  explicit Table(int64_t width) : width_(width) {}

  // Makes room for `rows`. If it has to grow, what it held is lost.
  void reserve(int64_t rows) {
    if (rows > rows_) *this = Table(std::max(rows, 2 * rows_), width_, Pages::kHuge);
  }

  T* operator[](int64_t row) const { return array_.data() + row * width_; }
  int64_t width() const { return width_; }

  void set(int64_t row, const T* from) const { std::copy_n(from, width_, (*this)[row]); }

 private:
  Array<T> array_;
  int64_t rows_ = 0, width_ = 0;
};

}  // namespace cover_fast::cpu::engine
