#include "kernels/target.h"

#if defined(__x86_64__)
#define COVER_FAST_ISA avx2
#define COVER_FAST_LANES 8
COVER_FAST_BEGIN_TARGET("avx2,fma")
#include "kernels/simd/all.h"
COVER_FAST_END_TARGET
#endif
