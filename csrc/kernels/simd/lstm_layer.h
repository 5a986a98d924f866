// One direction of an LSTM layer over packed rows, forward and backward.
//
// A step is cut into blocks of hidden units, and the cell runs on a block's sums while they are
// still in L1. The weights' gradients come after the last step, each as one product over all rows.
#pragma once

#include "linear.h"
#include "lstm.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::lstm {

// The most sentences whose sums a thread holds at once.
constexpr int64_t kGroupRows = 8 * kTileRows;
// Numbers of weights that a core reads in no time to speak of, and that its caches still hold.
constexpr int64_t kTinyWeights = 1 << 15, kSmallWeights = 1 << 20;

// The `i`-th step in the layer's direction: its first row, and how many sentences it has.
struct Step {
  int64_t row, sentences;

  Step(const LstmInputs& in, int64_t i) : row(0), sentences(0) {
    if (i < 0 || i >= in.steps) return;
    const int64_t t = in.reverse ? in.steps - 1 - i : i;
    row = in.step_rows[t], sentences = in.step_rows[t + 1] - row;
  }
};

// Some sentences and one block of a step. `next_block` is the one that this thread will take next.
struct Part {
  int64_t step, block, next_block, first, count;
};

// Shares a layer's steps among the threads, and calls body(part) on every part of them.
//
// Where the weights are small, each thread takes its own sentences through all steps, and never
// waits for another. Otherwise a thread takes the same blocks at every step, so that it needs only
// its share of the weights. Odd steps run from the last block to the first: if the weights outgrow
// a cache, those that were read last are still in it.
class Schedule {
 public:
  Schedule(const LstmInputs& in, int64_t blocks, int64_t depth)
      : in_(in), blocks_(blocks), depth_(depth) {}

  // Over `count` steps, of which step i has sentences(i).
  template <class Sentences, class Body>
  void run(int64_t count, const Sentences& sentences, const Body& body) const {
    const int64_t threads = thread_count(), rows = in_.step_rows[in_.steps];
    const int64_t weights = blocks_ * kWidestPanel * depth_;
    if (weights > kSmallWeights || (weights > kTinyWeights && rows < 4 * threads * in_.steps)) {
      for (int64_t i = 0; i < count; ++i) share_blocks(i, sentences(i), body);
      return;
    }
    parallel_for(threads, rows * weights / 32 / threads, [&](int64_t begin, int64_t end) {
      const int64_t first = cut(rows * begin / threads);
      const int64_t last = end == threads ? in_.batch : cut(rows * end / threads);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t running = std::min(last, sentences(i)) - first;
        if (running > 0) take(i, first, running, 0, blocks_, body);
      }
    });
  }

 private:
  // How many of the first sentences it takes to hold this many rows.
  int64_t cut(int64_t rows) const {
    int64_t sentences = 0;
    for (int64_t length = in_.steps; rows > 0; rows -= length, ++sentences) {
      while (in_.step_rows[length] - in_.step_rows[length - 1] <= sentences) --length;
    }
    return sentences;
  }

  template <class Body>
  void share_blocks(int64_t step, int64_t sentences, const Body& body) const {
    // Reading the weights takes as long as a few rows of products.
    parallel_for(blocks_, 2 * (sentences + 3) * depth_,
                 [&](int64_t begin, int64_t end) { take(step, 0, sentences, begin, end, body); });
  }

  template <class Body>
  static void take(int64_t step, int64_t first, int64_t count, int64_t begin, int64_t end,
                   const Body& body) {
    const auto block = [&](int64_t i) { return step % 2 ? begin + end - 1 - i : i; };
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t r = 0; r < count; r += kGroupRows) {
        const int64_t next = block(std::min(i + 1, end - 1));
        body(Part{step, block(i), next, first + r, std::min(kGroupRows, count - r)});
      }
    }
  }

  const LstmInputs& in_;
  const int64_t blocks_, depth_;
};

// `a` times the first `columns` of a block of packed weights, after which `next` will be read.
inline void multiply_part(const LstmInputs& in, const Matrix& a, const float* block,
                          const float* next, int64_t columns, Target out) {
  if (in.narrow) return in.narrow->matmul_packed(a, block, columns, out);
  multiply_in_order<float>(a, {block, a.columns}, round_up(columns, kPanel), next, out);
}

inline void copy_or_zero(const float* from, int64_t count, float* to) {
  from ? std::copy_n(from, count, to) : std::fill_n(to, count, 0);
}

// With many sentences a step, both weight matrices are packed, and a step takes both products. With
// few, reading the weights is what takes the time, so the input's product comes first, for all rows
// at once. With few rows in all, nothing is packed.
class Forward {
 public:
  explicit Forward(const LstmForward& layer)
      : in_(layer),
        size_(layer.size),
        rows_(layer.step_rows[layer.steps]),
        blocks_(ceil_div(size_, kUnits)),
        stride_(blocks_ * kUnits + kLine),
        packs_(rows_ > (size_ <= 64 ? 16 : kFewRows)),
        inputs_by_step_(packs_ && repays_reading_input_weights()),
        depth_(size_ + (inputs_by_step_ ? layer.input_size : 0)),
        bias_(4 * size_),
        states_(2 * layer.batch * stride_),
        packed_(packs_ ? blocks_ * kWidestPanel * depth_ : 0),
        gate_space_(in_.gates || inputs_by_step_ ? 0 : rows_ * 4 * size_),
        gates_(in_.gates ? in_.gates : gate_space_.data()) {}

  void run() const {
    copy_or_zero(in_.bias_ih, 4 * size_, bias_.data());
    for (int64_t j = 0; in_.bias_hh && j < 4 * size_; ++j) bias_.data()[j] += in_.bias_hh[j];
    copy_or_zero(in_.h_0, in_.batch * size_, in_.h_n);
    copy_or_zero(in_.c_0, in_.batch * size_, in_.c_n);
    if (!rows_) return;
    for (int64_t b = 0; b < in_.batch; ++b) {
      for (int step = 0; step < 2; ++step) std::copy_n(in_.h_n + b * size_, size_, state(step, b));
    }
    if (!inputs_by_step_) multiply_all_inputs();
    if (packs_) pack_weights();
    Schedule(in_, blocks_, depth_)
        .run(
            in_.steps, [&](int64_t i) { return Step(in_, i).sentences; },
            [&](Part part) { step(part); });
  }

 private:
  // At every step: from a cache if they are small, and otherwise from memory.
  bool repays_reading_input_weights() const {
    const bool small = blocks_ * kWidestPanel * (size_ + in_.input_size) <= kSmallWeights;
    return in_.input_size > 0 && rows_ >= (small ? 12 : 96) * in_.steps;
  }

  void multiply_all_inputs() const {
    const Matrix x = dense(in_.x, rows_, in_.input_size);
    if (!in_.narrow) return linear(x, in_.weight_ih, 4 * size_, gates_);
    const Matrix weights = dense(in_.weight_ih, 4 * size_, in_.input_size);
    in_.narrow->matmul(x, weights.transposed(), {gates_, 4 * size_});
  }

  // A block's part of weight_hh, and after it any of weight_ih.
  float* packed(int64_t block) const { return packed_.data() + block * kWidestPanel * depth_; }

  void pack_weights() const {
    const auto pack_block = [&](int64_t block, const float* weights, int64_t depth, float* out) {
      const float* rows[kWidestPanel];
      for (int64_t j = 0; j < kWidestPanel; ++j) {
        // Units past the last repeat it, and their sums are dropped.
        const int64_t unit = std::min(block * kUnits + j % kUnits, size_ - 1);
        rows[j] = weights + (j / kUnits * size_ + unit) * depth;
      }
      if (!in_.narrow) return pack_rows(rows, kWidestPanel, depth, out);
      const Scratch together(kWidestPanel * depth);
      for (int64_t j = 0; j < kWidestPanel; ++j)
        std::copy_n(rows[j], depth, together.data() + j * depth);
      in_.narrow->pack(dense(together.data(), kWidestPanel, depth).transposed(), out);
    };
    parallel_for(blocks_, kWidestPanel * depth_, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        pack_block(block, in_.weight_hh, size_, packed(block));
        if (!inputs_by_step_) continue;
        pack_block(block, in_.weight_ih, in_.input_size, packed(block) + kWidestPanel * size_);
      }
    });
  }

  // A sentence's h before step `i`. Steps write to the two copies in turn.
  float* state(int64_t i, int64_t sentence) const {
    return states_.data() + (i % 2 * in_.batch + sentence) * stride_;
  }

  // Writes the products that are taken step by step to `sums` [part.count, 4, kUnits].
  void multiply(Part part, int64_t row, float* sums) const {
    const Matrix h{state(part.step, part.first), part.count, size_, stride_, 1};
    const bool from_zero = part.step == 0 && !in_.h_0;
    if (from_zero || !packs_) std::fill_n(sums, part.count * kWidestPanel, 0);
    if (packs_) {
      const float *ih = packed(part.block) + kWidestPanel * size_, *next = packed(part.next_block);
      if (!from_zero) {
        multiply_part(in_, h, packed(part.block), inputs_by_step_ ? ih : next, kWidestPanel,
                      {sums, kWidestPanel});
      }
      if (inputs_by_step_) {
        const Matrix x = dense(in_.x + row * in_.input_size, part.count, in_.input_size);
        multiply_part(in_, x, ih, next, kWidestPanel, {sums, kWidestPanel, true});
      }
      return;
    }
    const int64_t unit = part.block * kUnits;
    for (int g = 0; g < 4 && !from_zero; ++g) {
      const Matrix weights =
          dense(in_.weight_hh + (g * size_ + unit) * size_, std::min(kUnits, size_ - unit), size_);
      add_dot_products(h, weights, sums + g * kUnits, kWidestPanel);
    }
  }

  void step(Part part) const {
    const int64_t first_row = Step(in_, part.step).row + part.first;
    const int64_t going_on = Step(in_, part.step + 1).sentences, first_unit = part.block * kUnits;
    for (int64_t i = 4 * first_row; !inputs_by_step_ && i < 4 * (first_row + part.count); ++i) {
      __builtin_prefetch(gates_ + i * size_ + first_unit);
    }
    alignas(Vec) float sums[kGroupRows * kWidestPanel];
    multiply(part, first_row, sums);
    for_each_vector(std::min(kUnits, size_ - first_unit), [&](int64_t j, auto lanes) {
      const int64_t unit = first_unit + j;
      for (int64_t r = 0; r < part.count; ++r) {
        const int64_t b = part.first + r, row = first_row + r;
        Vec gate[4];
        COVER_FAST_UNROLL
        for (int g = 0; g < 4; ++g) {
          gate[g] = load(sums + r * kWidestPanel + g * kUnits + j) +
                    load(bias_.data() + g * size_ + unit, lanes);
          if (!inputs_by_step_) gate[g] += load(gates_ + (4 * row + g) * size_ + unit, lanes);
        }
        const Vec previous_c = load(in_.c_n + b * size_ + unit, lanes);
        const auto [h, c] = cell(gate, previous_c);
        store(state(part.step + 1, b) + unit, h);
        store(in_.c_n + b * size_ + unit, c, lanes);
        store(in_.y + row * size_ + unit, h, lanes);
        if (b >= going_on) store(in_.h_n + b * size_ + unit, h, lanes);
        if (!in_.gates) continue;
        store(in_.previous_c + row * size_ + unit, previous_c, lanes);
        COVER_FAST_UNROLL
        for (int g = 0; g < 4; ++g) store(gates_ + (4 * row + g) * size_ + unit, gate[g], lanes);
      }
    });
  }

  const LstmForward& in_;
  const int64_t size_, rows_, blocks_, stride_;
  const bool packs_, inputs_by_step_;
  const int64_t depth_;
  const Scratch bias_, states_, packed_, gate_space_;
  float* const gates_;
};

// Going backward, a block is kWidestPanel units, and its weights are columns of weight_hh.
class Backward {
 public:
  explicit Backward(const LstmBackward& layer)
      : in_(layer),
        size_(layer.size),
        rows_(layer.step_rows[layer.steps]),
        blocks_(ceil_div(size_, kWidestPanel)),
        products_(layer.narrow ? *layer.narrow : dense_products<Floats>()),
        grad_gates_(rows_ * 4 * size_),
        previous_h_(rows_ * size_),
        packed_(in_.steps > 1 || in_.h_0 ? blocks_ * kWidestPanel * 4 * size_ : 0) {}

  void run() {
    if (packed_.data()) products_.pack(dense(in_.weight_hh, 4 * size_, size_), packed_.data());
    copy_or_zero(in_.grad_h_n, in_.batch * size_, in_.grad_h_0);
    copy_or_zero(in_.grad_c_n, in_.batch * size_, in_.grad_c_0);
    // One more step, before the first, reaches h_0.
    const auto sentences = [&](int64_t back) {
      const int64_t i = in_.steps - 1 - back;
      return std::max(Step(in_, i).sentences, Step(in_, i + 1).sentences);
    };
    Schedule(in_, blocks_, 4 * size_).run(in_.steps + !!in_.h_0, sentences, [&](Part part) {
      step(in_.steps - 1 - part.step, part);
    });

    const Matrix grad = dense(grad_gates_.data(), rows_, 4 * size_);
    if (in_.grad_x) {
      products_.matmul(grad, dense(in_.weight_ih, 4 * size_, in_.input_size),
                       {in_.grad_x, in_.input_size});
    }
    if (!in_.grad_bias) return;
    for (int64_t i = 0; i < in_.steps; ++i) {
      const Step now(in_, i);
      const int64_t begun = std::min(Step(in_, i - 1).sentences, now.sentences);
      copy_or_zero(in_.h_0 ? in_.h_0 + begun * size_ : nullptr, (now.sentences - begun) * size_,
                   previous_h_.data() + (now.row + begun) * size_);
    }
    products_.matmul(grad.transposed(), dense(in_.x, rows_, in_.input_size),
                     {in_.grad_weight_ih, in_.input_size});
    products_.matmul(grad.transposed(), dense(previous_h_.data(), rows_, size_),
                     {in_.grad_weight_hh, size_});
    sum_columns(rows_, grad.columns, in_.grad_bias,
                [&](int64_t row, int64_t j) { return grad.data[row * grad.columns + j]; });
  }

 private:
  // Takes the gradient of step i + 1's gates back to h, and from there to step i's gates. On the
  // way, grad_h_0 and grad_c_0 hold each sentence's gradients as far back as it has come.
  void step(int64_t i, Part part) const {
    const Step now(in_, i), later(in_, i + 1);
    const int64_t depth = 4 * size_, block = depth / products_.per_word * kWidestPanel;
    const int64_t first_unit = part.block * kWidestPanel;
    const int64_t units = std::min(kWidestPanel, size_ - first_unit);
    const int64_t carried = std::clamp<int64_t>(later.sentences - part.first, 0, part.count);
    alignas(Vec) float sums[kGroupRows * kWidestPanel];
    if (carried) {
      multiply_part(in_,
                    dense(grad_gates_.data() + (later.row + part.first) * depth, carried, depth),
                    packed_.data() + part.block * block, packed_.data() + part.next_block * block,
                    units, {sums, kWidestPanel});
    }
    for (int64_t r = 0, b = part.first; r < part.count; ++r, ++b) {
      for_each_vector(units, [&](int64_t j, auto lanes) {
        const int64_t unit = first_unit + j, in_batch = b * size_ + unit, row = now.row + b;
        Vec grad_h =
            r < carried ? load(sums + r * kWidestPanel + j) : load(in_.grad_h_0 + in_batch, lanes);
        if (b >= now.sentences) return store(in_.grad_h_0 + in_batch, grad_h, lanes);
        if (in_.grad_y) grad_h += load(in_.grad_y + row * size_ + unit, lanes);

        Vec gate[4], grads[4], grad_c = load(in_.grad_c_0 + in_batch, lanes);
        COVER_FAST_UNROLL
        for (int g = 0; g < 4; ++g) gate[g] = load(in_.gates + (4 * row + g) * size_ + unit, lanes);
        const Vec previous_c = load(in_.previous_c + row * size_ + unit, lanes);
        const Vec tanh_c = tanh(next_c(gate, previous_c));
        cell_backward(gate, previous_c, tanh_c, grad_h, grad_c, grads);
        COVER_FAST_UNROLL
        for (int g = 0; g < 4; ++g) {
          store(grad_gates_.data() + (4 * row + g) * size_ + unit, grads[g], lanes);
        }
        store(in_.grad_c_0 + in_batch, grad_c, lanes);
        if (r < carried) {
          store(previous_h_.data() + later.row * size_ + in_batch, gate[3] * tanh_c, lanes);
        }
      });
    }
  }

  const LstmBackward& in_;
  const int64_t size_, rows_, blocks_;
  const DenseProducts products_;
  const Scratch grad_gates_, previous_h_, packed_;
};

inline void layer_forward(const LstmForward& layer) { Forward(layer).run(); }
inline void layer_backward(const LstmBackward& layer) { Backward(layer).run(); }

}  // namespace cover_fast::cpu::COVER_FAST_ISA::lstm
