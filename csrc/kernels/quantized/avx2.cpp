// Quantised products on AVX2.
#include "kernels/target.h"

#if defined(__x86_64__)
#define COVER_FAST_ISA avx2
#define COVER_FAST_LANES 8
COVER_FAST_BEGIN_TARGET("avx2,fma")
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::avx2 {

inline Ints madd(Ints a, Ints b) { return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }

inline Ints maddubs(Bits a, Ints b) { return (Ints)_mm256_maddubs_epi16((__m256i)a, (__m256i)b); }

}  // namespace cover_fast::cpu::avx2

#include "kernels/simd/maddubs.h"
COVER_FAST_END_TARGET
#endif
