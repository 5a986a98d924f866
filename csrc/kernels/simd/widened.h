// Exact products of bytes from an instruction for pairs of int16, which the including file defines
// as `add_pairs`. Without VNNI, x86 has one for bytes too, but its sums saturate at 16 bits.
//
// Two neighbouring weights are read as one int16, w = low + 256 high, with 128 added to the low one
// so that it is unsigned. For their inputs a and b,
//
//     low a + high b = w a + (w >> 8) (b - 256 a)
//
// and the last factor fits an int16. So widening a vector of weights costs one shift.
#pragma once

#include "dot.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

struct WidenedDot : WholeWords {
  static constexpr int kParts = 2;
  static constexpr uint32_t kOffsets = 0x00800080;

  static Bits part(Bits weights, int index) { return (Bits)((Shorts)weights >> 8 * index); }
  static Ints add(Ints sums, Bits part, int32_t input) { return add_pairs(sums, part, input); }

  static void spread(const Word* bytes, int64_t words, Word* out) {
    for_each_vector(words, [&](int64_t k, auto lanes) {
      const Shorts pairs = (Shorts)load(bytes + k, lanes);
      const Shorts times_256 = (Shorts)((UnsignedShorts)pairs << 8);
      const Vec first = (Vec)(times_256 >> 8), second = (Vec)((pairs >> 8) - times_256);
      const Vec in_turn[2] = {zip<0>(first, second), zip<kLanes / 2>(first, second)};
      std::memcpy(out + 2 * k, in_turn, 2 * lanes * sizeof(Word));
    });
  }
};

}  // namespace cover_fast::cpu::COVER_FAST_ISA
