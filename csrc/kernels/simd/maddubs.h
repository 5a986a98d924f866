// The quantised products on x86 without VNNI, for which the including file defines `maddubs` and
// `madd`. The first takes sums of two products of an unsigned and a signed byte, so int8 weights
// are stored with 128 added, as for VNNI. Those sums saturate at 16 bits, which int8_products.h
// avoids and which four-bit weights are too small for.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));  // two for each column

inline Shorts pair_sums(Bits weights, const int8_t* four) {
  int32_t bits;
  std::memcpy(&bits, four, sizeof(bits));
  return (Shorts)maddubs(weights, Ints{} + bits);
}

inline Ints column_sums(Shorts pairs) { return madd((Ints)pairs, (Ints)(Shorts{} + 1)); }

inline Ints add_pairs(Ints sums, Bits weights, int32_t inputs) {
  sums = (Ints)((Bits)sums + (Bits)madd((Ints)weights, Ints{} + inputs));
  asm("" : "+v"(sums));  // or GCC takes all products first, and spills
  return sums;
}

struct Dot {
  static constexpr int kVectors = kRegisters / 8;
  static constexpr uint32_t kWeightOffset = 128;
  static constexpr bool kSaturates = true;

  using Weights = Bits;
  using Sums = Ints;

  static Weights load(const Word* from) { return (Bits)COVER_FAST_ISA::load(from); }

  static void add(Sums& sums, Weights weights, const int8_t* four) {
    sums += column_sums(pair_sums(weights, four));
    asm("" : "+v"(sums));
  }

  static Ints total(Sums sums) { return sums; }
};

struct NibbleDot {
  static constexpr int kVectors = kRegisters / 8;
  using Sums = Shorts;

  static void add(Sums& sums, Bits nibbles, const int8_t* four) {
    sums += pair_sums(nibbles, four);
    asm("" : "+v"(sums));
  }

  static Ints total(Sums sums) { return column_sums(sums); }
};
constexpr int kNibbleRun = 4;  // 16 products of at most 15 * 127 fit 16 bits

}  // namespace cover_fast::cpu::COVER_FAST_ISA

#include "quantized.h"
