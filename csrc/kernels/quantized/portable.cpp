// Quantised products on what every processor of a family has.
#include "kernels/target.h"

#define COVER_FAST_ISA portable
#define COVER_FAST_LANES 4

#if defined(__x86_64__)
#include "kernels/simd/vec.h"

namespace cover_fast::cpu::portable {

inline Ints add_pairs(Ints sums, Bits weights, int32_t inputs) {
  const __m128i products = _mm_madd_epi16((__m128i)weights, _mm_set1_epi32(inputs));
  return in_register((Ints)((Bits)sums + (Bits)products));
}

}  // namespace cover_fast::cpu::portable
#else
#include "kernels/simd/plain_pairs.h"
#endif

#if defined(__aarch64__)
#include <arm_neon.h>

#include "kernels/simd/dot.h"

namespace cover_fast::cpu::portable {

// Two products of -127..127 still fit 16 bits.
struct Dot : WholeWords {
  static Ints add(Ints sums, Bits weights, int32_t input) {
    const int8x16_t left = (int8x16_t)weights, right = (int8x16_t)vdupq_n_s32(input);
    const int16x8_t low = vmull_s8(vget_low_s8(left), vget_low_s8(right));
    return (Ints)vpadalq_s16((int32x4_t)sums, vpaddq_s16(low, vmull_high_s8(left, right)));
  }
};

}  // namespace cover_fast::cpu::portable
#else
#include "kernels/simd/widened.h"

namespace cover_fast::cpu::portable {
using Dot = WidenedDot;
}
#endif

namespace cover_fast::cpu::portable {

using NibbleDot = Dot;
constexpr int kNibbleRun = kInt4Group / 8;

}  // namespace cover_fast::cpu::portable

#include "kernels/simd/quantized.h"
