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

#include "kernels/simd/bfloat16_pairs.h"

namespace cover_fast::cpu::avx512bf16 {
namespace {

struct VectorPairs : Pairs {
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

  static constexpr auto multiply = multiply_block;
};

}  // namespace

const DenseGemm kGemm = dense_gemm<VectorPairs>();

}  // namespace cover_fast::cpu::avx512bf16
COVER_FAST_END_TARGET
#endif
