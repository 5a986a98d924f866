// Four lanes, which every 64-bit target has without asking: SSE2 on x86, NEON on Arm.
#include "kernels/target.h"

#define COVER_FAST_ISA portable
#define COVER_FAST_LANES 4
#include "kernels/simd/all.h"
