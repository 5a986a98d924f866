// The arguments of a matrix product in training.
#pragma once

#include "arguments.h"
#include "kernels/isa.h"

namespace cover_fast::cpu {

// Keeps alive the copy that a matrix with no unit stride needs.
struct Operand {
  Tensor tensor;
  Matrix matrix;

  Operand(const char* name, const Tensor& any) {
    check_dimensions(name, any, 2);
    cpu_floats().check(name, any, any.sizes());
    tensor = any.stride(0) == 1 || any.stride(1) == 1 ? any : torch::stable::contiguous(any);
    matrix = {input<float>(tensor), any.size(0), any.size(1), tensor.stride(0), tensor.stride(1)};
    if (matrix.row_stride != 1) matrix.column_stride = 1;  // a size of 1 may have any stride
  }
};

inline const DenseGemm& gemm_in(bool bfloat16) {
  return bfloat16 ? bfloat16_gemm() : kernels().dense;
}

}  // namespace cover_fast::cpu
