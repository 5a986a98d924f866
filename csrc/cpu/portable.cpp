// Four lanes, which every 64-bit target has without asking: SSE2 on x86, NEON on Arm.
#include "cpu/target.h"

#define COVER_FAST_ISA portable
#define COVER_FAST_LANES 4
#include "cpu/simd/all.h"
