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
#include "kernels/simd/plain_pairs.h"

namespace cover_fast::cpu::armdot {

struct Dot {
  static constexpr int kVectors = 4;
  static constexpr uint32_t kWeightOffset = 0;
  static constexpr bool kSaturates = false;

  using Weights = Bits;
  using Sums = Ints;

  static Weights load(const Word* from) { return (Bits)armdot::load(from); }

  // In assembly, since some compilers hide the intrinsic unless the whole file targets it.
  static void add(Sums& sums, Weights weights, const int8_t* four) {
    Word inputs;
    std::memcpy(&inputs, four, sizeof(inputs));
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(weights), "w"(inputs));
  }

  static Ints total(Sums sums) { return sums; }
};

using NibbleDot = Dot;
constexpr int kNibbleRun = kInt4Group / 8;

}  // namespace cover_fast::cpu::armdot

#include "kernels/simd/quantized.h"
COVER_FAST_END_TARGET
#endif
