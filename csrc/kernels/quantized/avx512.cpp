// Quantised products on AVX-512 without VNNI.
#include "kernels/target.h"

#if defined(__x86_64__)
#define COVER_FAST_ISA avx512
#define COVER_FAST_LANES 16
COVER_FAST_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::avx512 {

inline Ints madd(Ints a, Ints b) { return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }

inline Ints maddubs(Bits a, Ints b) { return (Ints)_mm512_maddubs_epi16((__m512i)a, (__m512i)b); }

}  // namespace cover_fast::cpu::avx512

#include "kernels/simd/maddubs.h"
COVER_FAST_END_TARGET
#endif
