// The AVX-512 VNNI products on any x86 processor: the same source on generic vectors, with its two
// intrinsics written out as Intel's manual defines them.
#include <immintrin.h>

#include "kernels/target.h"

typedef int32_t Lanes __attribute__((vector_size(64)));
typedef uint8_t Unsigned __attribute__((vector_size(64)));
typedef int8_t Signed __attribute__((vector_size(64)));

static __m512i dpbusd(__m512i sums, __m512i a, __m512i b) {
  Lanes result = (Lanes)sums;
  for (int i = 0; i < 64; ++i) result[i / 4] += ((Unsigned)a)[i] * ((Signed)b)[i];
  return (__m512i)result;
}

#define _mm512_dpbusd_epi32 dpbusd
#define _mm512_set1_epi32(x) ((__m512i)(Lanes{} + (x)))
#undef COVER_FAST_BEGIN_TARGET
#undef COVER_FAST_END_TARGET
#define COVER_FAST_BEGIN_TARGET(features)
#define COVER_FAST_END_TARGET
#include "kernels/int8/avx512vnni.cpp"
