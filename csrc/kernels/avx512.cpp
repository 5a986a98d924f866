#include "kernels/target.h"

#if defined(__x86_64__)
#define COVER_FAST_ISA avx512
#define COVER_FAST_LANES 16
COVER_FAST_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx2,fma")
#include "kernels/simd/all.h"
COVER_FAST_END_TARGET
#endif
