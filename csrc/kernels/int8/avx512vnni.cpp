// int8 products on AVX-512 VNNI. Its instruction wants one operand unsigned, so 128 is added to the
// weights, and 128 times the inputs' sum is taken off at the end.
#include "kernels/target.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define COVER_FAST_ISA avx512vnni
#define COVER_FAST_LANES 16
COVER_FAST_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx512vnni,avx2,fma")
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::avx512vnni {

struct Dot {
  using Input = int8_t;
  static constexpr int kVectors = 4;
  static constexpr uint32_t kWeightOffset = 128;

  using Weights = Bits;
  using Sums = Ints;  // as __m512i, GCC copies each sum to the stack and back in every round

  static Weights load(const Word* from) { return (Bits)avx512vnni::load(from) ^ 0x80808080; }

  static void add(Sums& sums, Weights weights, const Input* four) {
    int32_t bits;
    std::memcpy(&bits, four, sizeof(bits));
    sums = (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, _mm512_set1_epi32(bits));
  }

  static Ints total(Sums sums) { return sums; }
};

}  // namespace cover_fast::cpu::avx512vnni

#include "kernels/simd/int8_products.h"
COVER_FAST_END_TARGET
#endif
