#include "kernels/target.h"

#if defined(__x86_64__)
#define COVER_FAST_ISA avx2
#define COVER_FAST_LANES 8
#define COVER_FAST_F16C
COVER_FAST_BEGIN_TARGET("avx2,fma,f16c")
#include "kernels/simd/all.h"
COVER_FAST_END_TARGET
#endif
