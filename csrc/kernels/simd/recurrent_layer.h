// One direction of a trainable layer over packed rows, forward and backward, for any cell.
//
// A step is cut into blocks of hidden units, and the cell runs on a block's products while they are
// still in L1. The weights' gradients come after the last step, each as one product over all rows.
#pragma once

#include "linear.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::recurrent {

// The most sequences whose products a thread holds at once.
constexpr int64_t kPartRows = 8 * kTileRows;

// The `i`-th step in the layer's direction: its first row, and how many sequences it has.
struct Step {
  int64_t row, sequences;

  Step(const RecurrentInputs& in, int64_t i) : row(0), sequences(0) {
    if (i < 0 || i >= in.steps) return;
    const int64_t t = in.reverse ? in.steps - 1 - i : i;
    row = in.step_rows[t], sequences = in.step_rows[t + 1] - row;
  }
};

// Some sequences and one block of a step. `next_block` is the one that this thread will take next.
struct Part {
  int64_t step, block, next_block, first, count;
};

// Calls body(part) on every part of `steps` steps, of which step i has sequences(i).
//
// A thread that shares a step takes the same blocks every time, so that it needs only its share of
// the weights. Odd steps run from the last block to the first: if the weights outgrow a cache,
// those that were read last are still in it.
template <class Sequences, class Body>
void for_each_part(const RecurrentInputs& in, int64_t blocks, int64_t weights, int64_t steps,
                   const Sequences& sequences, const Body& body) {
  const auto take = [&](int64_t step, int64_t first, int64_t last, int64_t begin, int64_t end) {
    const auto block = [&](int64_t i) { return step % 2 ? begin + end - 1 - i : i; };
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t b = first; b < last; b += kPartRows) {
        const int64_t next = block(std::min(i + 1, end - 1));
        body(Part{step, block(i), next, b, std::min(kPartRows, last - b)});
      }
    }
  };
  for_each_sequence_group(
      weights, in.step_rows, in.steps, in.batch, [&](int64_t first, int64_t all) {
        for (int64_t step = 0; step < steps; ++step) {
          const int64_t last = std::min(all, sequences(step));
          if (last <= first) continue;
          // Reading the weights takes as long as a few rows of products.
          parallel_for(blocks, (last - first + 3) * weights / blocks / 32,
                       [&](int64_t begin, int64_t end) { take(step, first, last, begin, end); });
        }
      });
}

// `a` times the first `columns` of a block of packed weights, after which `next` will be read.
inline void multiply_part(const RecurrentInputs& in, const Matrix& a, const float* block,
                          const float* next, int64_t columns, Target out) {
  if (in.reduced) return in.reduced->matmul_packed(a, block, columns, out);
  multiply_in_order<float>(a, {block, a.columns}, round_up(columns, kLanes), next, out);
}

inline void copy_or_zero(const float* from, int64_t count, float* to) {
  from ? std::copy_n(from, count, to) : std::fill_n(to, count, 0);
}

// With many sequences a step, both weight matrices are packed, and a step takes both products. With
// few, reading the weights is what takes the time, so the input's product comes first, for all rows
// at once. With few rows in all, nothing is packed. A block is a group of `GateOrder`.
template <class Cell>
class Forward {
  static constexpr CellShape kShape = Cell::kShape;
  static constexpr int kGates = kShape.gates, kTerms = kShape.terms(), kStates = kShape.states;
  static constexpr int64_t kUnits = GateOrder{kGates, 0}.group_units();
  // A row of a part's products has the input's at 0, and those of h at kHidden.
  static constexpr int64_t kWidth = kGates * kUnits, kHidden = (kTerms - kGates) * kUnits;
  static constexpr int64_t kRowWidth = kHidden + kWidth;

 public:
  explicit Forward(const RecurrentForward& layer)
      : in_(layer),
        size_(layer.size),
        order_{kGates, size_},
        rows_(layer.step_rows[layer.steps]),
        stride_(round_up(size_, kLine) + kLine),
        packs_(rows_ > (size_ <= 64 ? 16 : kFewRows)),
        inputs_by_step_(packs_ && repays_reading_input_weights()),
        depth_(size_ + (inputs_by_step_ ? layer.input_size : 0)),
        bias_(kTerms * size_),
        states_(2 * layer.batch * stride_),
        packed_(packs_ ? order_.groups() * kWidth * depth_ : 0),
        input_space_(in_.saved || inputs_by_step_ ? 0 : rows_ * order_.columns()),
        inputs_(in_.saved ? Target{in_.saved, kShape.saved * size_}
                          : Target{input_space_.data(), order_.columns()}) {}

  void run() const {
    gather_biases();
    const float* const first[kMaxStates] = {in_.h_0, in_.c_0};
    for (int s = 0; s < kStates; ++s) copy_or_zero(first[s], in_.batch * size_, in_.last[s]);
    if (!rows_) return;
    for (int64_t b = 0; b < in_.batch; ++b) {
      for (int step = 0; step < 2; ++step) std::copy_n(in_.last[0] + b * size_, size_, h(step, b));
    }
    if (!inputs_by_step_) multiply_all_inputs();
    if (packs_) pack_weights();
    for_each_part(
        in_, order_.groups(), round_up(order_.columns(), kWidestPanel) * depth_, in_.steps,
        [&](int64_t i) { return Step(in_, i).sequences; }, [&](Part part) { step(part); });
  }

 private:
  // At every step: from a cache if they are small, and otherwise from memory.
  bool repays_reading_input_weights() const {
    const bool small = order_.columns() * (size_ + in_.input_size) <= kSharedCacheWords / 2;
    return in_.input_size > 0 && rows_ >= (small ? 12 : 96) * in_.steps;
  }

  void gather_biases() const {
    std::fill_n(bias_.data(), kTerms * size_, 0);
    copy_or_zero(in_.bias_ih, order_.columns(), bias_.data());
    float* of_hidden = bias_.data() + (kTerms - kGates) * size_;
    for (int64_t j = 0; in_.bias_hh && j < order_.columns(); ++j) of_hidden[j] += in_.bias_hh[j];
  }

  void multiply_all_inputs() const {
    const Matrix x = dense(in_.x, rows_, in_.input_size);
    if (!in_.reduced) return linear(x, in_.weight_ih, order_.columns(), inputs_);
    const Matrix weights = dense(in_.weight_ih, order_.columns(), in_.input_size);
    in_.reduced->matmul(x, weights.transposed(), inputs_);
  }

  // A block's part of weight_hh, and after it any of weight_ih.
  float* packed(int64_t block) const { return packed_.data() + block * kWidth * depth_; }

  void pack_block(int64_t block, const float* weights, int64_t depth, float* out) const {
    const int64_t columns = kGates * order_.units_of(block);
    const float* rows[kWidth];
    for (int64_t j = 0; j < columns; ++j) {
      rows[j] = weights + order_.row_at(block * kWidth + j) * depth;
    }
    if (in_.reduced) {
      const Scratch together(columns * depth);
      for (int64_t j = 0; j < columns; ++j)
        std::copy_n(rows[j], depth, together.data() + j * depth);
      return in_.reduced->pack(dense(together.data(), columns, depth).transposed(), out);
    }
    for (int64_t j = 0; j < columns; j += kWidestPanel) {
      pack_rows(rows + j, std::min(kWidestPanel, columns - j), depth, out + j * depth);
    }
  }

  void pack_weights() const {
    parallel_for(order_.groups(), kWidth * depth_, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        pack_block(block, in_.weight_hh, size_, packed(block));
        if (!inputs_by_step_) continue;
        pack_block(block, in_.weight_ih, in_.input_size, packed(block) + kWidth * size_);
      }
    });
  }

  // A sequence's h before step `i`. Steps write to the two copies in turn.
  float* h(int64_t i, int64_t sequence) const {
    return states_.data() + (i % 2 * in_.batch + sequence) * stride_;
  }

  // Writes the products that are taken step by step to `products` [part.count, kRowWidth].
  void multiply(Part part, int64_t row, float* products) const {
    const Matrix states{h(part.step, part.first), part.count, size_, stride_, 1};
    const Target of_hidden{products + kHidden, kRowWidth};
    const int64_t units = order_.units_of(part.block), columns = kGates * units;
    const bool from_zero = part.step == 0 && !in_.h_0;
    for (int64_t r = 0; r < part.count && (from_zero || !packs_); ++r) {
      std::fill_n(of_hidden.at(r, 0).data, columns, 0);
    }
    if (packs_) {
      const float *ih = packed(part.block) + kWidth * size_, *next = packed(part.next_block);
      if (!from_zero) {
        multiply_part(in_, states, packed(part.block), inputs_by_step_ ? ih : next, columns,
                      of_hidden);
      }
      if (inputs_by_step_) {
        const Matrix x = dense(in_.x + row * in_.input_size, part.count, in_.input_size);
        multiply_part(in_, x, ih, next, columns, {products, kRowWidth, !kShape.splits_products});
      }
      return;
    }
    for (int g = 0; g < kGates && !from_zero; ++g) {
      const float* weights = in_.weight_hh + (g * size_ + part.block * kUnits) * size_;
      add_dot_products(states, dense(weights, units, size_), of_hidden.data + g * units, kRowWidth);
    }
  }

  void step(Part part) const {
    const int64_t first_row = Step(in_, part.step).row + part.first;
    const int64_t going_on = Step(in_, part.step + 1).sequences;
    const int64_t first_unit = part.block * kUnits, units = order_.units_of(part.block);
    for (int64_t r = 0; !inputs_by_step_ && r < part.count; ++r) {
      for (int64_t j = 0; j < kWidth; j += kLine) {
        __builtin_prefetch(
            inputs_.at(first_row + r, j / kUnits * size_ + first_unit + j % kUnits).data);
      }
    }
    alignas(Vec) float products[kPartRows * kRowWidth];
    multiply(part, first_row, products);
    for_each_vector(units, [&](int64_t j, auto lanes) {
      const int64_t unit = first_unit + j;
      for (int64_t r = 0; r < part.count; ++r) {
        const int64_t b = part.first + r, row = first_row + r, in_batch = b * size_ + unit;
        Vec terms[kTerms], state[kStates], saved[kShape.saved];
        COVER_FAST_UNROLL
        for (int t = 0; t < kTerms; ++t) {
          const float* product =
              products + r * kRowWidth + t / kGates * kHidden + t % kGates * units;
          terms[t] = load(bias_.data() + t * size_ + unit, lanes);
          if (t >= kTerms - kGates || inputs_by_step_) terms[t] += load(product + j, lanes);
          if (t >= kGates || inputs_by_step_) continue;
          terms[t] += load(inputs_.at(row, t * size_ + unit).data, lanes);
        }
        state[0] = load(h(part.step, b) + unit, lanes);
        for (int s = 1; s < kStates; ++s) state[s] = load(in_.last[s] + in_batch, lanes);

        Cell::forward(terms, state, saved);
        store(h(part.step + 1, b) + unit, state[0]);
        store(in_.y + row * size_ + unit, state[0], lanes);
        if (b >= going_on) store(in_.last[0] + in_batch, state[0], lanes);
        for (int s = 1; s < kStates; ++s) store(in_.last[s] + in_batch, state[s], lanes);
        if (!in_.saved) continue;
        COVER_FAST_UNROLL
        for (int i = 0; i < kShape.saved; ++i) {
          store(in_.saved + (row * kShape.saved + i) * size_ + unit, saved[i], lanes);
        }
      }
    });
  }

  const RecurrentForward& in_;
  const int64_t size_;
  const GateOrder order_;
  const int64_t rows_, stride_;
  const bool packs_, inputs_by_step_;
  const int64_t depth_;
  const Scratch bias_, states_, packed_, input_space_;
  const Target inputs_;  // the input's product, which what is saved overwrites
};

// Going backward, a block is kWidestPanel units, and its weights are columns of weight_hh.
template <class Cell>
class Backward {
  static constexpr CellShape kShape = Cell::kShape;
  static constexpr int kGates = kShape.gates, kTerms = kShape.terms(), kStates = kShape.states;

 public:
  explicit Backward(const RecurrentBackward& layer)
      : in_(layer),
        size_(layer.size),
        depth_(kGates * size_),
        rows_(layer.step_rows[layer.steps]),
        blocks_(ceil_div(size_, kWidestPanel)),
        gemm_(layer.reduced ? *layer.reduced : dense_gemm<Floats>()),
        grad_terms_(rows_ * kTerms * size_),
        previous_h_(rows_ * size_),
        packed_(in_.steps > 1 || in_.h_0 ? blocks_ * kWidestPanel * depth_ : 0) {}

  void run() const {
    if (packed_.data()) gemm_.pack(dense(in_.weight_hh, depth_, size_), packed_.data());
    for (int s = 0; s < kStates; ++s) {
      copy_or_zero(in_.grad_last[s], in_.batch * size_, in_.grad_first[s]);
    }
    // One more step, before the first, reaches h_0.
    const auto sequences = [&](int64_t back) {
      const int64_t i = in_.steps - 1 - back;
      return std::max(Step(in_, i).sequences, Step(in_, i + 1).sequences);
    };
    for_each_part(in_, blocks_, blocks_ * kWidestPanel * depth_, in_.steps + !!in_.h_0, sequences,
                  [&](Part part) { step(in_.steps - 1 - part.step, part); });
    if (in_.grad_x) {
      gemm_.matmul(grad_of_input(), dense(in_.weight_ih, depth_, in_.input_size),
                   {in_.grad_x, in_.input_size});
    }
    if (in_.grad_weight_ih) differentiate_weights();
  }

 private:
  // Of the two products, which are the same unless the cell splits them.
  Matrix grad_of_input() const { return grad_from(0); }
  Matrix grad_of_hidden() const { return grad_from(kTerms - kGates); }
  Matrix grad_from(int term) const {
    return {grad_terms_.data() + term * size_, rows_, depth_, kTerms * size_, 1};
  }

  void differentiate_weights() const {
    for (int64_t i = 0; i < in_.steps; ++i) {
      const Step now(in_, i);
      const int64_t begun = std::min(Step(in_, i - 1).sequences, now.sequences);
      copy_or_zero(in_.h_0 ? in_.h_0 + begun * size_ : nullptr, (now.sequences - begun) * size_,
                   previous_h_.data() + (now.row + begun) * size_);
    }
    gemm_.matmul(grad_of_input().transposed(), dense(in_.x, rows_, in_.input_size),
                 {in_.grad_weight_ih, in_.input_size});
    gemm_.matmul(grad_of_hidden().transposed(), dense(previous_h_.data(), rows_, size_),
                 {in_.grad_weight_hh, size_});
    const int64_t width = kTerms * size_;
    const Scratch grad_bias(width);
    const float* grad = grad_terms_.data();
    sum_columns(rows_, width, grad_bias.data(),
                [&](int64_t row, int64_t j) { return grad[row * width + j]; });
    std::copy_n(grad_bias.data(), depth_, in_.grad_bias_ih);
    std::copy_n(grad_bias.data() + width - depth_, depth_, in_.grad_bias_hh);
  }

  // Takes the gradient of step i + 1's product back to h, and from there to step i's products. On
  // the way, grad_first holds each sequence's gradients as far back as it has come.
  void step(int64_t i, Part part) const {
    const Step now(in_, i), later(in_, i + 1);
    const int64_t block = ceil_div(depth_, gemm_.per_word) * kWidestPanel;
    const int64_t first_unit = part.block * kWidestPanel;
    const int64_t units = std::min(kWidestPanel, size_ - first_unit);
    const int64_t carried = std::clamp<int64_t>(later.sequences - part.first, 0, part.count);
    alignas(Vec) float sums[kPartRows * kWidestPanel];
    if (carried) {
      multiply_part(in_, grad_of_hidden().block(later.row + part.first, 0, carried, depth_),
                    packed_.data() + part.block * block, packed_.data() + part.next_block * block,
                    units, {sums, kWidestPanel});
    }
    for (int64_t r = 0, b = part.first; r < part.count; ++r, ++b) {
      for_each_vector(units, [&](int64_t j, auto lanes) {
        const int64_t unit = first_unit + j, in_batch = b * size_ + unit, row = now.row + b;
        Vec grad_state[kStates], saved[kShape.saved], grads[kTerms];
        for (int s = 0; s < kStates; ++s) grad_state[s] = load(in_.grad_first[s] + in_batch, lanes);
        if (r < carried) grad_state[0] += load(sums + r * kWidestPanel + j, lanes);
        if (b >= now.sequences) return store(in_.grad_first[0] + in_batch, grad_state[0], lanes);
        if (in_.grad_y) grad_state[0] += load(in_.grad_y + row * size_ + unit, lanes);
        COVER_FAST_UNROLL
        for (int k = 0; k < kShape.saved; ++k) {
          saved[k] = load(in_.saved + (row * kShape.saved + k) * size_ + unit, lanes);
        }

        const Vec h = Cell::backward(saved, grad_state, grads);
        COVER_FAST_UNROLL
        for (int t = 0; t < kTerms; ++t) {
          store(grad_terms_.data() + (row * kTerms + t) * size_ + unit, grads[t], lanes);
        }
        for (int s = 0; s < kStates; ++s) store(in_.grad_first[s] + in_batch, grad_state[s], lanes);
        if (r < carried) store(previous_h_.data() + later.row * size_ + in_batch, h, lanes);
      });
    }
  }

  const RecurrentBackward& in_;
  const int64_t size_, depth_, rows_, blocks_;
  const DenseGemm gemm_;
  const Scratch grad_terms_, previous_h_, packed_;
};

}  // namespace cover_fast::cpu::COVER_FAST_ISA::recurrent
