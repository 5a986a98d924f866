// A matrix of embeddings, whose rows become the inputs of a product.
#pragma once

#include <variant>

#include "engine/linear.h"

namespace cover_fast::cpu::engine {

// The rows are kept as ready inputs. In float16 those would be floats, so halves are kept instead.
class Embeddings {
 public:
  Embeddings(const Gemm& gemm, const Affine& matrix) {
    if (gemm.upcast) {
      table_ = Rows(gemm, matrix);
    } else {
      table_ = Inputs(gemm, matrix);
    }
  }

  void read(int32_t token, const Inputs& out, int64_t row) const {
    if (const Rows* halves = std::get_if<Rows>(&table_)) {
      out.upcast(row, (*halves)[token]);
    } else {
      out.copy(row, std::get<Inputs>(table_), token);
    }
  }

 private:
  std::variant<Inputs, Rows> table_;
};

}  // namespace cover_fast::cpu::engine
