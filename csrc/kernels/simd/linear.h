// What a recurrent layer and the convolution both need of a dense layer whose weights are not kept
// packed.
#pragma once

#include "matmul.h"
#include "thin_products.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// Up to this many rows, packing the weights costs more than it saves.
constexpr int64_t kFewRows = 64;

// out [x.rows, outputs] = x weights^T, where `weights` is [outputs, x.columns] as in nn.Linear.
inline void linear(const Matrix& x, const float* weights, int64_t outputs, Target out) {
  const int64_t depth = x.columns;
  if (x.rows > kFewRows || depth < 4 * kLanes) {
    return matmul(x, dense(weights, outputs, depth).transposed(), out);
  }
  share_columns(outputs, (x.rows + 2) * depth / 64, [&](int64_t first, int64_t count) {
    for (int64_t i = 0; i < x.rows; ++i) std::fill_n(out.at(i, first).data, count, 0);
    add_dot_products(x, dense(weights + first * depth, count, depth), out.data + first, out.stride);
  });
}

// out[j] = the sum of term(i, j) over the rows: the gradient of a bias. Threads take columns, so
// the order of a sum never changes. It is long, so it is kept in double.
template <class Term>
void sum_columns(int64_t rows, int64_t columns, float* out, const Term& term) {
  parallel_for(columns, rows, [&](int64_t begin, int64_t end) {
    std::vector<double> totals(end - begin);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = begin; j < end; ++j) totals[j - begin] += term(i, j);
    }
    std::copy(totals.begin(), totals.end(), out + begin);
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA
