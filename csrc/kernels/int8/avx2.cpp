// int8 products on AVX2. Its one instruction for bytes saturates, so the operands are widened to 16
// bits: the inputs once, and the weights as they are loaded.
#include "kernels/target.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define COVER_FAST_ISA avx2
#define COVER_FAST_LANES 8
COVER_FAST_BEGIN_TARGET("avx2,fma")
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::avx2 {

struct Dot {
  using Input = int16_t;
  static constexpr int kVectors = 1;
  static constexpr uint32_t kWeightOffset = 0;

  // Four columns each. A column has two sums, of two products each.
  struct Weights {
    __m256i low, high;
  };
  struct Sums {
    Ints low, high;
  };

  static Weights load(const Word* from) {
    const auto* halves = reinterpret_cast<const __m128i_u*>(from);
    return {_mm256_cvtepi8_epi16(halves[0]), _mm256_cvtepi8_epi16(halves[1])};
  }

  static void add(Sums& sums, Weights weights, const Input* four) {
    int64_t bits;
    std::memcpy(&bits, four, sizeof(bits));
    const __m256i inputs = _mm256_set1_epi64x(bits);
    sums.low += (Ints)_mm256_madd_epi16(weights.low, inputs);
    sums.high += (Ints)_mm256_madd_epi16(weights.high, inputs);
    asm("" : "+x"(sums.low), "+x"(sums.high));  // or GCC takes all products first, and spills
  }

  static Ints total(Sums sums) {
    const __m256i pairs = _mm256_hadd_epi32((__m256i)sums.low, (__m256i)sums.high);
    return (Ints)_mm256_permute4x64_epi64(pairs, 0b11'01'10'00);
  }
};

}  // namespace cover_fast::cpu::avx2

#include "kernels/simd/int8_products.h"
COVER_FAST_END_TARGET
#endif
