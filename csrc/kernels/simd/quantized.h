// The quantised products of one instruction set, whose file has defined `Dot`, `NibbleDot` and
// `add_pairs`.
#pragma once

#include "int16_products.h"
#include "int4_products.h"
#include "int8_products.h"
#include "split_products.h"

namespace cover_fast::cpu::COVER_FAST_ISA {

const QuantizedGemms kQuantized = {int8::kGemm, int4::kGemm, int16::kGemm, split::kGemm};

}  // namespace cover_fast::cpu::COVER_FAST_ISA
