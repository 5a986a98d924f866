// Quantised products on any processor. Two products of -127..127 still fit 16 bits.
#include "kernels/target.h"

#define COVER_FAST_ISA portable
#define COVER_FAST_LANES 4
#include "kernels/simd/plain_pairs.h"

namespace cover_fast::cpu::portable {

struct Dot {
  static constexpr int kVectors = 2;
  static constexpr uint32_t kWeightOffset = 0;
  static constexpr bool kSaturates = false;

  typedef int16_t Shorts __attribute__((vector_size(16)));
  typedef uint16_t UnsignedShorts __attribute__((vector_size(16)));
  struct Weights {
    Shorts even, odd;
  };
  using Sums = Ints;

  static Weights widen(Bits bytes) {
    return {(Shorts)((UnsignedShorts)bytes << 8) >> 8, (Shorts)bytes >> 8};
  }

  static Weights load(const Word* from) { return widen((Bits)portable::load(from)); }

  static void add(Sums& sums, Weights weights, const int8_t* four) {
    uint32_t bits;
    std::memcpy(&bits, four, sizeof(bits));
    const Weights inputs = widen(Bits{} + bits);
    const Shorts pairs = weights.even * inputs.even + weights.odd * inputs.odd;
    sums += ((Ints)((Bits)pairs << 16) >> 16) + ((Ints)pairs >> 16);
  }

  static Ints total(Sums sums) { return sums; }
};

struct NibbleDot : Dot {
  static void add(Sums& sums, Bits nibbles, const int8_t* four) {
    Dot::add(sums, widen(nibbles), four);
  }
};
constexpr int kNibbleRun = kInt4Group / 8;

}  // namespace cover_fast::cpu::portable

#include "kernels/simd/quantized.h"
