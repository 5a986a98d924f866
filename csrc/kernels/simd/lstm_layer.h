// One direction of an LSTM layer over packed rows, forward and backward.
//
// Only the product with the previous state is taken step by step. The input's product comes before
// the steps, and the weights' gradients after them, each as one product over many rows. A step is
// cut into blocks of hidden units. A thread takes the same blocks at every step, so their weights
// stay in its cache, and it runs the cell on a block's sums while they are still in L1.
#pragma once

#include "linear.h"
#include "lstm.h"
#include "pack_rows.h"

namespace cover_fast::cpu::COVER_FAST_ISA::lstm {

// Going forward, a block is all four gates of this many units.
constexpr int64_t kUnits = kWidestPanel / 4;
// The most sentences whose sums a thread holds at once.
constexpr int64_t kGroupRows = 8 * kTileRows;

// The `i`-th step in the layer's direction: its first row, and how many sentences it has.
struct Step {
  int64_t row, sentences;

  Step(const LstmInputs& in, int64_t i) : row(0), sentences(0) {
    if (i < 0 || i >= in.steps) return;
    const int64_t t = in.reverse ? in.steps - 1 - i : i;
    row = in.step_rows[t], sentences = in.step_rows[t + 1] - row;
  }
};

// A part of one step. `next_block` is the one that this thread will take after it.
struct Part {
  int64_t block, next_block, first, count;
};

// Calls body(part) on every block and group of sentences. Odd steps run from the last block to the
// first: where the weights outgrow a cache, those that were read last are still in it.
template <class Body>
void for_each_part(int64_t step, int64_t sentences, int64_t blocks, int64_t depth,
                   const Body& body) {
  const int64_t parts_wanted = blocks < thread_count() ? thread_count() : 1;
  const int64_t wanted = std::max(ceil_div(sentences, kGroupRows), parts_wanted);
  const int64_t height = round_up(ceil_div(sentences, wanted), kTileRows);
  const int64_t groups = ceil_div(sentences, height);
  // Reading the weights takes as long as a few rows of products, and so does some depth of the
  // cell.
  const int64_t cost = (std::min(height, sentences) + 3) * (depth + 32) * 2;
  parallel_for(blocks * groups, cost, [&](int64_t begin, int64_t end) {
    const auto item = [&](int64_t i) { return step % 2 ? begin + end - 1 - i : i; };
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = item(i) % groups * height, next = item(std::min(i + 1, end - 1));
      body(Part{item(i) / groups, next / groups, first, std::min(height, sentences - first)});
    }
  });
}

// out [a.rows, kWidestPanel] = a times one block of packed weights, of which `columns` are in use.
inline void multiply_part(const Matrix& a, const float* packed, Part part, int64_t columns,
                          float* out) {
  const int64_t panel = a.columns * kPanel, block = a.columns * kWidestPanel;
  const float* weights = packed + part.block * block;
  for (int64_t j = 0; j < columns; j += kPanel, weights += panel) {
    const float* next = j + kPanel < columns ? weights + panel : packed + part.next_block * block;
    multiply_panel(a, weights, next, {out + j, kWidestPanel}, kPanel);
  }
}

inline void copy_or_zero(const float* from, int64_t count, float* to) {
  from ? std::copy_n(from, count, to) : std::fill_n(to, count, 0);
}

class Forward {
 public:
  explicit Forward(const LstmForward& layer)
      : in_(layer),
        size_(layer.size),
        blocks_(ceil_div(size_, kUnits)),
        stride_(blocks_ * kUnits + kLine),
        bias_(4 * size_),
        states_(2 * layer.batch * stride_),
        packed_(packing_pays() ? blocks_ * kWidestPanel * size_ : 0) {
    copy_or_zero(in_.bias_ih, 4 * size_, bias_.data());
    for (int64_t j = 0; in_.bias_hh && j < 4 * size_; ++j) bias_.data()[j] += in_.bias_hh[j];
    copy_or_zero(in_.h_0, in_.batch * size_, in_.h_n);
    copy_or_zero(in_.c_0, in_.batch * size_, in_.c_n);
    for (int64_t b = 0; b < in_.batch; ++b) {
      for (int step = 0; step < 2; ++step) std::copy_n(in_.h_n + b * size_, size_, state(step, b));
    }
    if (packed_.data()) pack_weights();
  }

  // The input's product is taken for a span of steps at a time, so that memory does not grow with
  // the length unless the gates are kept.
  void run() {
    constexpr int64_t kSpanRows = 2048;
    const int64_t rows = in_.step_rows[in_.steps], most = std::max(kSpanRows, in_.batch);
    const Scratch space(in_.gates ? 0 : std::min(rows, most) * 4 * size_);
    for (int64_t i = 0, end = 0; i < in_.steps;) {
      int64_t count = 0;
      while (end < in_.steps && count + Step(in_, end).sentences <= most) {
        count += Step(in_, end++).sentences;
      }
      const int64_t first = Step(in_, in_.reverse ? end - 1 : i).row;
      float* gates = in_.gates ? in_.gates + first * 4 * size_ : space.data();
      linear(dense(in_.x + first * in_.input_size, count, in_.input_size), in_.weight_ih, 4 * size_,
             gates);
      for (; i < end; ++i) step(i, gates + (Step(in_, i).row - first) * 4 * size_);
    }
  }

 private:
  bool packing_pays() const {
    const int64_t rows = in_.step_rows[in_.steps] - (in_.h_0 ? 0 : Step(in_, 0).sentences);
    return size_ <= 64 ? rows >= 16 : rows > kFewRows && rows >= 4 * in_.steps;
  }

  // Row j of a block. Units past the last repeat it, and their sums are dropped.
  const float* weight_row(int64_t block, int64_t j) const {
    const int64_t unit = std::min(block * kUnits + j % kUnits, size_ - 1);
    return in_.weight_hh + (j / kUnits * size_ + unit) * size_;
  }

  void pack_weights() {
    parallel_for(blocks_, kWidestPanel * size_, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const float* rows[kWidestPanel];
        for (int64_t j = 0; j < kWidestPanel; ++j) rows[j] = weight_row(block, j);
        pack_rows<kPanel>(rows, kWidestPanel, size_, packed_.data() + block * kWidestPanel * size_);
      }
    });
  }

  // A sentence's h before step `i`. Steps write to the two copies in turn.
  float* state(int64_t i, int64_t sentence) const {
    return states_.data() + (i % 2 * in_.batch + sentence) * stride_;
  }

  void recurrent_sums(int64_t i, Part part, float* sums) const {
    const Matrix h{state(i, part.first), part.count, size_, stride_, 1};
    const bool from_zero = i == 0 && !in_.h_0;
    if (packed_.data() && !from_zero) {
      return multiply_part(h, packed_.data(), part, kWidestPanel, sums);
    }
    std::fill_n(sums, part.count * kWidestPanel, 0);
    if (from_zero) return;
    add_dot_products(
        h.rows, kWidestPanel, size_, [&](int64_t r) { return h.data + r * stride_; },
        [&](int64_t j) { return weight_row(part.block, j); }, sums, kWidestPanel);
  }

  // `gates` holds the input's product for this step's rows.
  void step(int64_t i, float* gates) const {
    const Step now(in_, i);
    const int64_t going_on = Step(in_, i + 1).sentences;
    for_each_part(i, now.sentences, blocks_, size_, [&](Part part) {
      const int64_t first_unit = part.block * kUnits;
      for (int64_t row = 4 * part.first; row < 4 * (part.first + part.count); ++row) {
        __builtin_prefetch(gates + row * size_ + first_unit, 0, 2);
      }
      alignas(Vec) float sums[kGroupRows * kWidestPanel];
      recurrent_sums(i, part, sums);
      for_each_vector(std::min(kUnits, size_ - first_unit), [&](int64_t j, auto lanes) {
        const int64_t unit = first_unit + j;
        for (int64_t r = 0, b = part.first; r < part.count; ++r, ++b) {
          Vec gate[4];
          COVER_FAST_UNROLL
          for (int g = 0; g < 4; ++g) {
            gate[g] = load(gates + (4 * b + g) * size_ + unit, lanes) +
                      load(bias_.data() + g * size_ + unit, lanes) +
                      load(sums + r * kWidestPanel + g * kUnits + j);
          }
          const int64_t in_batch = b * size_ + unit, in_rows = now.row * size_ + in_batch;
          const Vec previous_c = load(in_.c_n + in_batch, lanes);
          const auto [h, c] = cell(gate, previous_c);
          store(state(i + 1, b) + unit, h);
          store(in_.c_n + in_batch, c, lanes);
          store(in_.y + in_rows, h, lanes);
          if (b >= going_on) store(in_.h_n + in_batch, h, lanes);
          if (!in_.gates) continue;
          store(in_.previous_c + in_rows, previous_c, lanes);
          COVER_FAST_UNROLL
          for (int g = 0; g < 4; ++g) store(gates + (4 * b + g) * size_ + unit, gate[g], lanes);
        }
      });
    });
  }

  const LstmForward& in_;
  const int64_t size_, blocks_, stride_;
  const Scratch bias_, states_, packed_;
};

// Going backward, a block is kWidestPanel units, and its weights are columns of weight_hh.
class Backward {
 public:
  explicit Backward(const LstmBackward& layer)
      : in_(layer),
        size_(layer.size),
        rows_(layer.step_rows[layer.steps]),
        blocks_(ceil_div(size_, kWidestPanel)),
        grad_gates_(rows_ * 4 * size_),
        previous_h_(rows_ * size_),
        packed_(in_.steps > 1 || in_.h_0 ? blocks_ * kWidestPanel * 4 * size_ : 0) {}

  void run() {
    if (packed_.data()) pack_matrix(dense(in_.weight_hh, 4 * size_, size_), packed_.data());
    copy_or_zero(in_.grad_h_n, in_.batch * size_, in_.grad_h_0);
    copy_or_zero(in_.grad_c_n, in_.batch * size_, in_.grad_c_0);
    for (int64_t i = in_.steps - 1; i >= (in_.h_0 ? -1 : 0); --i) step(i);

    const Matrix grad = dense(grad_gates_.data(), rows_, 4 * size_);
    if (in_.grad_x) {
      matmul(grad, dense(in_.weight_ih, 4 * size_, in_.input_size), {in_.grad_x, in_.input_size});
    }
    if (!in_.grad_bias) return;
    for (int64_t i = 0; i < in_.steps; ++i) {
      const Step now(in_, i);
      const int64_t begun = std::min(Step(in_, i - 1).sentences, now.sentences);
      copy_or_zero(in_.h_0 ? in_.h_0 + begun * size_ : nullptr, (now.sentences - begun) * size_,
                   previous_h_.data() + (now.row + begun) * size_);
    }
    matmul(grad.transposed(), dense(in_.x, rows_, in_.input_size),
           {in_.grad_weight_ih, in_.input_size});
    matmul(grad.transposed(), dense(previous_h_.data(), rows_, size_), {in_.grad_weight_hh, size_});
    sum_columns(rows_, grad.columns, in_.grad_bias,
                [&](int64_t row, int64_t j) { return grad.data[row * grad.columns + j]; });
  }

 private:
  // Takes the gradient of step i + 1's gates back to h, and from there to step i's gates. On the
  // way, grad_h_0 and grad_c_0 hold each sentence's gradients as far back as it has come.
  void step(int64_t i) const {
    const Step now(in_, i), later(in_, i + 1);
    const int64_t depth = 4 * size_, sentences = std::max(now.sentences, later.sentences);
    if (!sentences) return;
    for_each_part(i + 1, sentences, blocks_, depth, [&](Part part) {
      const int64_t first_unit = part.block * kWidestPanel;
      const int64_t units = std::min(kWidestPanel, size_ - first_unit);
      const int64_t carried = std::clamp<int64_t>(later.sentences - part.first, 0, part.count);
      alignas(Vec) float sums[kGroupRows * kWidestPanel];
      if (carried) {
        multiply_part(dense(grad_gates_.data() + (later.row + part.first) * depth, carried, depth),
                      packed_.data(), part, units, sums);
      }
      for (int64_t r = 0, b = part.first; r < part.count; ++r, ++b) {
        for_each_vector(units, [&](int64_t j, auto lanes) {
          const int64_t unit = first_unit + j, in_batch = b * size_ + unit, row = now.row + b;
          Vec grad_h = r < carried ? load(sums + r * kWidestPanel + j)
                                   : load(in_.grad_h_0 + in_batch, lanes);
          if (b >= now.sentences) return store(in_.grad_h_0 + in_batch, grad_h, lanes);
          if (in_.grad_y) grad_h += load(in_.grad_y + row * size_ + unit, lanes);

          Vec gate[4], grads[4], grad_c = load(in_.grad_c_0 + in_batch, lanes);
          COVER_FAST_UNROLL
          for (int g = 0; g < 4; ++g)
            gate[g] = load(in_.gates + (4 * row + g) * size_ + unit, lanes);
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
    });
  }

  const LstmBackward& in_;
  const int64_t size_, rows_, blocks_;
  const Scratch grad_gates_, previous_h_, packed_;
};

inline void layer_forward(const LstmForward& layer) { Forward(layer).run(); }
inline void layer_backward(const LstmBackward& layer) { Backward(layer).run(); }

}  // namespace cover_fast::cpu::COVER_FAST_ISA::lstm
