// Quantised products on AVX2. Its one instruction for bytes saturates at 16 bits. So for int8 the
// operands are widened: the inputs once, and the weights as they are loaded. Four-bit weights are
// too small to saturate it, and take half as many instructions.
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

struct NibbleDot {
  static constexpr int kVectors = 2;
  typedef int16_t Sums __attribute__((vector_size(32)));  // two for each column

  static void add(Sums& sums, Bits nibbles, const int8_t* four) {
    int32_t bits;
    std::memcpy(&bits, four, sizeof(bits));
    sums += (Sums)_mm256_maddubs_epi16((__m256i)nibbles, _mm256_set1_epi32(bits));
    asm("" : "+x"(sums));
  }

  static Ints total(Sums sums) {
    return (Ints)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
  }
};
constexpr int kNibbleRun = 4;  // 16 products of at most 15 * 127 fit 16 bits

}  // namespace cover_fast::cpu::avx2

#include "kernels/simd/quantized.h"
COVER_FAST_END_TARGET
#endif
