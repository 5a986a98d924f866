// Quantised products on AVX-512 VNNI.
#include "kernels/target.h"

#if defined(__x86_64__)
#define COVER_FAST_ISA avx512vnni
#define COVER_FAST_LANES 16
COVER_FAST_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx512vnni,avx2,fma")
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::avx512vnni {

inline Ints dpbusd(Ints sums, Bits weights, int32_t inputs) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, _mm512_set1_epi32(inputs));
}

inline Ints add_pairs(Ints sums, Bits weights, int32_t inputs) {
  return (Ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)weights, _mm512_set1_epi32(inputs));
}

}  // namespace cover_fast::cpu::avx512vnni

#include "kernels/simd/vnni.h"
COVER_FAST_END_TARGET
#endif
