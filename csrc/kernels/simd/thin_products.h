// Matrix products too small to repay packing.
//
// Operands are read where they lie, through functions from an index to a row, so that a caller can
// leave rows out. A tile of sums stays in registers.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

// out[i][j] = a[i] . b[j], while kFetched rows from `upcoming` on are fetched.
template <int kM, int kFetched>
[[gnu::always_inline]] inline void dot_tile(const float* const (&a)[kM], const float* const (&b)[4],
                                            int64_t depth, const float* upcoming, int64_t stride,
                                            Quad (&out)[kM]) {
  Vec sums[kM][4] = {};
  const auto add_products = [&](const auto& read) __attribute__((always_inline)) {
    Vec left[kM];
    COVER_FAST_UNROLL
    for (int i = 0; i < kM; ++i) left[i] = read(a[i]);
    COVER_FAST_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Vec right = read(b[j]);
      COVER_FAST_UNROLL
      for (int i = 0; i < kM; ++i) sums[i][j] += left[i] * right;
    }
  };
  const int64_t whole = depth - depth % kLanes;
  for (int64_t k = 0; k < whole; k += kLanes) {
    COVER_FAST_UNROLL
    for (int j = 0; j < kFetched; ++j) __builtin_prefetch(upcoming + j * stride + k, 0, 2);
    add_products([&](const float* row) { return load(row + k); });
  }
  if (whole && whole < depth) {
    // The row's last vector, less the lanes that have been counted.
    Ints lane;
    for (int i = 0; i < kLanes; ++i) lane[i] = i;
    const Ints fresh = lane >= static_cast<int>(kLanes - depth % kLanes);
    add_products([&](const float* row) { return (Vec)((Ints)load(row + depth - kLanes) & fresh); });
  }
  COVER_FAST_UNROLL
  for (int i = 0; i < kM; ++i) out[i] = sum_each(sums[i]);
  for (int64_t k = 0; k < depth && !whole; ++k) {
    for (int i = 0; i < kM; ++i) out[i] += a[i][k] * Quad{b[0][k], b[1][k], b[2][k], b[3][k]};
  }
}

// out[i * stride + j] += a(i) . b(j), for i < m and j < n. The rows of `a` should fit in cache.
// Those of `b` pass through once: four at a time are held in L1 while the next four are fetched.
template <class A, class B>
void add_dot_products(int64_t m, int64_t n, int64_t depth, const A& a, const B& b, float* out,
                      int64_t stride) {
  constexpr int kTileM = kRegisters == 32 ? 5 : 3;
  constexpr int64_t kDepthInL1 = 1024;
  const auto tile = [&](int64_t i0, auto size, int64_t j0, int64_t k0,
                        auto fetch_all) __attribute__((always_inline)) {
    constexpr int kM = decltype(size)::value;
    const int64_t part = std::min(kDepthInL1, depth - k0);
    const float *left[kM], *right[4];
    for (int i = 0; i < kM; ++i) left[i] = a(i0 + i) + k0;
    for (int j = 0; j < 4; ++j) right[j] = b(std::min(j0 + j, n - 1)) + k0;
    const int64_t apart = right[1] - right[0];
    const float* upcoming = right[0] + (k0 + part < depth ? part : 4 * apart - k0);
    Quad sums[kM];
    dot_tile<kM, fetch_all ? 4 : 1>(left, right, part, upcoming + i0 / kTileM % 4 * apart, apart,
                                    sums);
    for (int i = 0; i < kM; ++i) {
      float* to = out + (i0 + i) * stride + j0;
      if (j0 + 4 <= n) {
        *reinterpret_cast<UnalignedQuad*>(to) += sums[i];
      } else {
        for (int j = 0; j0 + j < n; ++j) to[j] += sums[i][j];
      }
    }
  };
  const auto for_each_piece = [&](const auto& body) __attribute__((always_inline)) {
    for (int64_t j0 = 0; j0 < n; j0 += 4) {
      for (int64_t k0 = 0; k0 < depth; k0 += kDepthInL1) body(j0, k0);
    }
  };
  if (m <= kTileM) {
    for_each_tile<kTileM>(m, [&](int64_t, auto size) {
      for_each_piece([&](int64_t j0, int64_t k0) { tile(0, size, j0, k0, std::true_type{}); });
    });
    return;
  }
  for_each_piece([&](int64_t j0, int64_t k0) {
    for_each_tile<kTileM>(
        m, [&](int64_t i0, auto size) { tile(i0, size, j0, k0, std::false_type{}); });
  });
}

// out += a b^T, where the rows of both are contiguous.
inline void add_dot_products(const Matrix& a, const Matrix& b, float* out, int64_t stride) {
  const auto rows = [](const Matrix& x) {
    return [data = x.data, apart = x.row_stride](int64_t i) { return data + i * apart; };
  };
  add_dot_products(a.rows, b.rows, a.columns, rows(a), rows(b), out, stride);
}

template <int kM, int kVectors, class Row, class Out, class Lanes>
inline void mix_tile(const Matrix& shares, int64_t i0, const Row& row, const Out& out,
                     int64_t offset, Lanes lanes) {
  Vec sums[kM][kVectors] = {};
  const float* share = shares.data + i0 * shares.row_stride;
  for (int64_t j = 0; j < shares.columns; ++j) {
    const float* from = row(j) + offset;
    Vec parts[kVectors];
    COVER_FAST_UNROLL
    for (int k = 0; k < kVectors; ++k) parts[k] = load(from + k * kLanes, lanes);
    // The processor follows too few rows at once to fetch the next tile but one by itself.
    COVER_FAST_UNROLL
    for (int k = 0; k < kVectors * kLanes; k += kLine)
      __builtin_prefetch(from + 2 * kVectors * kLanes + k, 0, 2);
    COVER_FAST_UNROLL
    for (int i = 0; i < kM; ++i) {
      const float scale = share[i * shares.row_stride + j * shares.column_stride];
      COVER_FAST_UNROLL
      for (int k = 0; k < kVectors; ++k) sums[i][k] += scale * parts[k];
    }
  }
  COVER_FAST_UNROLL
  for (int i = 0; i < kM; ++i) {
    COVER_FAST_UNROLL
    for (int k = 0; k < kVectors; ++k) store(out(i0 + i) + offset + k * kLanes, sums[i][k], lanes);
  }
}

// out(i) = the sum over j of shares[i, j] row(j), on rows of `width` floats.
template <class Row, class Out>
void mix_rows(const Matrix& shares, int64_t width, const Row& row, const Out& out) {
  for_each_tile<6>(shares.rows, [&](int64_t i0, auto size) {
    constexpr int kM = decltype(size)::value;
    constexpr int kVectors = kRegisters == 32 || kM < 3 ? 4 : 2;
    int64_t offset = 0;
    for (; offset + kVectors * kLanes <= width; offset += kVectors * kLanes) {
      mix_tile<kM, kVectors>(shares, i0, row, out, offset, Whole{});
    }
    for_each_vector(width - offset, [&](int64_t rest, auto lanes) {
      mix_tile<kM, 1>(shares, i0, row, out, offset + rest, lanes);
    });
  });
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA
