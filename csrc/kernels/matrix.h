// Views of the operands and the result of a matrix product.
#pragma once

#include <algorithm>
#include <cstdint>

namespace cover_fast::cpu {

// One of the two strides is 1.
struct Matrix {
  const float* data;
  int64_t rows, columns, row_stride, column_stride;

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  // Cut off at the matrix's edges.
  Matrix block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {data + row * row_stride + column * column_stride, std::min(height, rows - row),
            std::min(width, columns - column), row_stride, column_stride};
  }
};

inline Matrix dense(const float* data, int64_t rows, int64_t columns) {
  return {data, rows, columns, columns, 1};
}

// Rows that a product is written to, or added to.
struct Target {
  float* data;
  int64_t stride;
  bool accumulate = false;

  Target at(int64_t row, int64_t column) const {
    return {data + row * stride + column, stride, accumulate};
  }
};

// A packed matrix has room for a multiple of this many columns, under any instruction set.
constexpr int64_t kWidestPanel = 64;
constexpr int64_t kWidestVector = 16;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace cover_fast::cpu
