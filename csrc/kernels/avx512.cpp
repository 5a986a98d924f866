#include "kernels/target.h"

#if defined(__x86_64__)
#define COVER_FAST_ISA avx512
#define COVER_FAST_LANES 16
#define COVER_FAST_F16C
COVER_FAST_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma,f16c")
#include "kernels/simd/all.h"
COVER_FAST_END_TARGET
#endif
