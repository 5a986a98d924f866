// The quantised products of one instruction set, whose file has defined `Dot`, `NibbleDot` and
// `add_pairs`.
#pragma once

#include "int16_products.h"
#include "int4_products.h"
#include "int8_products.h"
#include "split_products.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

const QuantizedProducts kQuantized = {int8::kProducts, int4::kProducts, int16::kProducts,
                                      split::kProducts};

}  // namespace cover_fast::cpu::COVER_FAST_ISA
