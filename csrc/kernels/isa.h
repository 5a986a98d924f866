// The choice of instruction set: the widest that the processor has, or COVER_FAST_CPU_ISA.
#pragma once

#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace cover_fast::cpu {

enum class Precision { kFloat32, kFloat16, kInt8, kInt4, kInt16, kSplit };

struct Isa {
  std::string name;
  const Kernels* kernels;
  const QuantizedGemms* quantized;
  const DenseGemm* bfloat16 = nullptr;  // if the processor has instructions for it

  const Gemm& gemm(Precision) const;
};

// Widest first.
const std::vector<Isa>& supported();
std::vector<std::string> supported_isas();

// These throw std::invalid_argument if the set asked for is not a supported one.
void select_isa(const std::string& name);
const Isa& active();
std::string active_isa();
const Kernels& kernels();

// On Intel's matrix unit, if there is one. It throws std::invalid_argument if the active set has no
// products in bfloat16.
const DenseGemm& bfloat16_gemm();

}  // namespace cover_fast::cpu
