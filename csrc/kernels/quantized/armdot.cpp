// Quantised products on Arm's dot-product extension.
#include "kernels/target.h"

#if defined(__aarch64__)
#define COVER_FAST_ISA armdot
#define COVER_FAST_LANES 4
#if defined(__clang__)
COVER_FAST_BEGIN_TARGET("dotprod")
#else
COVER_FAST_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
#include "kernels/simd/dot.h"
#include "kernels/simd/plain_pairs.h"

namespace cover_fast::cpu::armdot {

struct Dot : WholeWords {
  // In assembly, since some compilers hide the intrinsic unless the whole file targets it.
  static Ints add(Ints sums, Bits weights, int32_t input) {
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(weights), "w"(input));
    return sums;
  }
};

using NibbleDot = Dot;
constexpr int kNibbleRun = kInt4Group / 8;

}  // namespace cover_fast::cpu::armdot

#include "kernels/simd/quantized.h"
COVER_FAST_END_TARGET
#endif
