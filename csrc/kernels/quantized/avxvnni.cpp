// Quantised products on AVX-VNNI, which is AVX-512 VNNI's instruction on AVX2's registers.
#include "kernels/target.h"

#if defined(COVER_FAST_AVX_VNNI)
#define COVER_FAST_ISA avxvnni
#define COVER_FAST_LANES 8
COVER_FAST_BEGIN_TARGET("avxvnni,avx2,fma")
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::avxvnni {

inline Ints dpbusd(Ints sums, Bits weights, int32_t inputs) {
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, _mm256_set1_epi32(inputs));
}

inline Ints add_pairs(Ints sums, Bits weights, int32_t inputs) {
  return (Ints)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)weights, _mm256_set1_epi32(inputs));
}

}  // namespace cover_fast::cpu::avxvnni

#include "kernels/simd/vnni.h"
COVER_FAST_END_TARGET
#endif
