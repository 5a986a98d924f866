// The states of a decoder's LSTM layers. Rows never move: each step reads its parents' states from
// the step before, and writes its own to other memory.
#pragma once

#include "engine/decoder.h"

namespace cover_fast::cpu::engine {

// Each sentence's first states, as [sentences, layers * size].
struct FirstStates {
  Table<float> h, c;
};

class LstmStates {
 public:
  LstmStates(Arithmetic arithmetic, int64_t layers, int64_t size)
      : kernels_(arithmetic.kernels), size_(size), scratch_(round_up(size, kWidestVector)) {
    for (int64_t i = 0; i < layers; ++i) {
      const Gemm& gemm = arithmetic.gemm;
      layers_.push_back({{gemm, size}, {gemm, size}, Table<float>(size), Table<float>(size), {}});
    }
  }

  // Finds the parents' states. first_of(group) gives a group's `FirstStates` and its row in them.
  template <class FirstOf>
  void gather(const Plan& plan, const FirstOf& first_of) {
    scratch_.reserve(plan.rows());
    for (size_t i = 0; i < layers_.size(); ++i) {
      Layer& layer = layers_[i];
      std::swap(layer.c, layer.last_c);
      layer.parent_h.reserve(plan.parents.size());
      layer.parent_c.clear();
      for (const Group& group : plan.groups) {
        for (int64_t p = group.first_parent; p < group.first_parent + group.parents; ++p) {
          if (const int32_t row = plan.parents[p]; row != Plan::kFirstState) {
            layer.parent_h.copy(p, layer.h, row);
            layer.parent_c.push_back(layer.last_c[row]);
          } else {
            const auto [first, sentence] = first_of(group);
            layer.parent_h.set(p, first->h[sentence] + i * size_);
            layer.parent_c.push_back(first->c[sentence] + i * size_);
          }
        }
      }
      layer.h.reserve(plan.rows());
      layer.c.reserve(plan.rows());
    }
  }

  // Runs one row's cell on the sums of its gates.
  void update(int64_t layer, int64_t row, int64_t parent, Sums gates) const {
    const Layer& states = layers_[layer];
    kernels_.lstm_cell(gates, size_, states.parent_c[parent], scratch_[row], states.c[row]);
    states.h.set(row, scratch_[row]);
  }

  const Word* parent_h(int64_t layer) const { return layers_[layer].parent_h[0]; }
  const Word* h(int64_t layer) const { return layers_[layer].h[0]; }
  // A row's h in float32 after `update`, and free for any use before it.
  float* scratch(int64_t row) const { return scratch_[row]; }
  // Several such rows.
  Matrix updated(int64_t first, int64_t count) const {
    return {scratch_[first], count, size_, scratch_.width(), 1};
  }

 private:
  struct Layer {
    Inputs parent_h, h;  // by parent, and by row
    Table<float> last_c, c;
    std::vector<const float*> parent_c;
  };

  const DecodingKernels& kernels_;
  const int64_t size_;
  std::vector<Layer> layers_;
  Table<float> scratch_;
};

}  // namespace cover_fast::cpu::engine
