// Products whose operands are rounded to bfloat16, and whose sums are in float32.
//
// One instruction multiplies two pairs of numbers in each lane and adds both products. With two
// neighbours along the depth in each 32-bit word, this is matmul.h's product at half the depth.
#include "kernels/target.h"

#if defined(COVER_FAST_AVX512_BF16)
#define COVER_FAST_ISA avx512bf16
#define COVER_FAST_LANES 16
#define COVER_FAST_OWN_PRODUCT
COVER_FAST_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx512bf16,avx2,fma")
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::avx512bf16 {

inline Vec add_product(Vec sums, Word left, Vec right) {
  return _mm512_dpbf16_ps(sums, (__m512bh)_mm512_set1_ps(left), (__m512bh)right);
}

}  // namespace cover_fast::cpu::avx512bf16

#include "kernels/simd/matmul.h"

namespace cover_fast::cpu::avx512bf16 {
namespace {

// The pairs of neighbours among the first `count` floats, and then zeros.
inline Vec paired_along(const float* from, int64_t count) {
  const auto vector = [&](int64_t i) {
    if (count >= i + kLanes) return load(from + i);
    return count > i ? load(from + i, int(count - i)) : Vec{};
  };
  return (Vec)_mm512_cvtne2ps_pbh(vector(kLanes), vector(0));
}

// Each float of row k of `b` from `column` on, paired with the one below it or with zero.
template <class Lanes>
inline Vec paired_down(const Matrix& b, int64_t k, int64_t column, Lanes lanes) {
  const float* from = b.data + k * b.row_stride + column;
  __builtin_prefetch(from + 8 * b.row_stride);
  __builtin_prefetch(from + 9 * b.row_stride);
  const Vec below = k + 1 < b.rows ? load(from + b.row_stride, lanes) : Vec{};
  const Bits lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Bits in_turn = lane | (lane + kLanes) << 16;
  const __m512bh rows = _mm512_cvtne2ps_pbh(below, load(from, lanes));
  return (Vec)_mm512_permutexvar_epi16((__m512i)in_turn, (__m512i)rows);
}

struct Pairs {
  static constexpr int64_t kPerWord = 2;

  static bool reads_in_place(const Matrix&) { return false; }

  static Matrix gather(const Matrix& a, Word* space) {
    const int64_t words = ceil_div(a.columns, kPerWord);
    if (a.column_stride != 1) {
      for (int64_t k = 0; k < words; ++k) {
        for_each_vector(a.rows, [&](int64_t i, auto lanes) {
          store(space + k * kBlockRows + i, paired_down(a.transposed(), 2 * k, i, lanes));
        });
      }
      return {space, a.rows, words, 1, kBlockRows};
    }
    const int64_t stride = round_up(words, kLanes);
    for (int64_t i = 0; i < a.rows; ++i) {
      const float* row = a.data + i * a.row_stride;
      for (int64_t k = 0; k < words; k += kLanes) {
        store(space + i * stride + k, paired_along(row + 2 * k, a.columns - 2 * k));
      }
    }
    return {space, a.rows, words, stride, 1};
  }

  static void pack(const Matrix& b, Panels out) {
    out.clear_last_panel();
    if (b.column_stride == 1) {
      for (int64_t k = 0; k < out.rows; ++k) {
        for_each_vector(b.columns, [&](int64_t j, auto lanes) {
          store(out.at(k, j), paired_down(b, 2 * k, j, lanes));
        });
      }
      return;
    }
    for (int64_t j = 0; j < b.columns; j += kLanes) {
      for_each_vector(out.rows, [&](int64_t k, auto lanes) {
        Vec square[kLanes] = {};
        for (int64_t i = 0; i < kLanes && j + i < b.columns; ++i) {
          square[i] = paired_along(b.data + (j + i) * b.column_stride + 2 * k, b.rows - 2 * k);
        }
        transpose(square);
        for (int i = 0; i < lanes; ++i) store(out.at(k + i, j), square[i]);
      });
    }
  }
};

}  // namespace

const DenseGemm kGemm = dense_gemm<Pairs>();

}  // namespace cover_fast::cpu::avx512bf16
COVER_FAST_END_TARGET
#endif
