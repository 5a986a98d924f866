// The step of the int16 products, for processors that have no instruction for it.
#pragma once

#include "vec.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

inline Ints add_pairs(Ints sums, Bits weights, int32_t inputs) {
  const Ints first = (Ints)(weights << 16) >> 16, second = (Ints)weights >> 16;
  const Bits products = (Bits)(first * int32_t(int16_t(inputs))) + (Bits)(second * (inputs >> 16));
  return (Ints)((Bits)sums + products);
}

}  // namespace cover_fast::cpu::COVER_FAST_ISA
