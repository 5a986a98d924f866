// Matrix products too small to repay packing.
//
// Operands are read where they lie, through functions from an index to a row, so that a caller can
// leave rows out. A tile of sums stays in registers.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

template <int kM, int kN>
[[gnu::noinline]] void dot_tile(const float* const (&a)[kM], const float* const (&b)[kN],
                                int64_t depth, const float* upcoming, float (&out)[kM][kN]) {
  Vec sums[kM][kN] = {};
  const int64_t whole = depth - depth % kLanes;
  for (int64_t k = 0; k < whole; k += kLanes) {
    __builtin_prefetch(upcoming + k, 0, 2);
    Vec left[kM];
    COVER_FAST_UNROLL
    for (int i = 0; i < kM; ++i) left[i] = load(a[i] + k);
    COVER_FAST_UNROLL
    for (int j = 0; j < kN; ++j) {
      const Vec right = load(b[j] + k);
      COVER_FAST_UNROLL
      for (int i = 0; i < kM; ++i) sums[i][j] += left[i] * right;
    }
  }
  COVER_FAST_UNROLL
  for (int i = 0; i < kM; ++i) {
    COVER_FAST_UNROLL
    for (int j = 0; j < kN; ++j) out[i][j] = sum(sums[i][j]);
  }
  for (int64_t k = whole; k < depth; ++k) {
    for (int i = 0; i < kM; ++i) {
      for (int j = 0; j < kN; ++j) out[i][j] += a[i][k] * b[j][k];
    }
  }
}

// out[i * stride + j] += a(i) . b(j), for i < m and j < n. The rows of `a` should fit in cache.
// Those of `b` pass through once: a few at a time are held in L1 while the next are fetched.
template <class A, class B>
void add_dot_products(int64_t m, int64_t n, int64_t depth, const A& a, const B& b, float* out,
                      int64_t stride) {
  constexpr int kTileM = kRegisters == 32 ? 5 : 3, kN = 4;
  constexpr int64_t kDepthInL1 = 1024;
  for (int64_t j0 = 0; j0 < n; j0 += kN) {
    for (int64_t k0 = 0; k0 < depth; k0 += kDepthInL1) {
      const float* right[kN];
      for (int j = 0; j < kN; ++j) right[j] = b(std::min(j0 + j, n - 1)) + k0;
      int64_t pass = 0;
      for_each_tile<kTileM>(m, [&](int64_t i0, auto size) {
        constexpr int kM = decltype(size)::value;
        const float* left[kM];
        for (int i = 0; i < kM; ++i) left[i] = a(i0 + i) + k0;
        const float* upcoming = b(std::min(j0 + kN + pass++ % kN, n - 1)) + k0;
        float tile[kM][kN];
        dot_tile(left, right, std::min(kDepthInL1, depth - k0), upcoming, tile);
        for (int i = 0; i < kM; ++i) {
          for (int j = 0; j < kN && j0 + j < n; ++j) out[(i0 + i) * stride + j0 + j] += tile[i][j];
        }
      });
    }
  }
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
