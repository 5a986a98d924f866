#include "layers/stack.h"

#include "layers/convolution.h"

namespace cover_fast::cpu {

Stack::Stack(const StackShape& shape, const Kernels& kernels, const Products& first,
             const Products& others, const std::function<Word*(int64_t)>& memory)
    : shape_(shape), kernels_(kernels) {
  const int64_t gates = gate_count(shape.size), width = shape.width();
  const Packed first_input{&first, shape.input_size ? gates : 0, shape.input_size};
  const Packed later_input{&others, gates, width};
  matrices_.reserve(lstm_matrices() + shape.conv_layers);
  for (int64_t i = 0; i < shape.lstm_layers * shape.directions; ++i) {
    matrices_.push_back(i < shape.directions ? first_input : later_input);
    matrices_.push_back({&others, gates, shape.size});
  }
  const Packed conv{&others, width, shape.taps * width};
  matrices_.insert(matrices_.end(), shape.conv_layers, conv);

  int64_t words = shape.scales_input ? shape.input_size : 0;
  for (const Packed& matrix : matrices_) words += matrix.words();
  Word* next = memory(words);
  for (Packed& matrix : matrices_) {
    matrix.data = next;
    next += matrix.words();
  }
  if (shape.scales_input) input_scales_ = next;
}

int64_t Stack::outputs(int64_t index) const {
  return index < lstm_matrices() ? 4 * shape_.size : shape_.width();
}

void Stack::pack(int64_t index, const Affine& layer) const {
  matrices_[index].pack(index < lstm_matrices() ? by_block(layer) : by_tap(layer));
}

void Stack::unpack(int64_t index, float* out) const {
  const Packed& matrix = matrices_[index];
  const bool is_lstm = index < lstm_matrices();
  const int64_t depth = matrix.depth, taps = is_lstm ? 1 : shape_.taps;
  parallel_for(matrix.blocks(), kWidestPanel * depth, [&](int64_t begin, int64_t end) {
    Floats block(kWidestPanel * depth);
    for (int64_t row = begin * kWidestPanel; row < end * kWidestPanel; ++row) {
      const int64_t in_block = row % kWidestPanel;
      if (in_block == 0) {
        matrix.products->unpack(matrix.block(row / kWidestPanel), depth, block.data());
      }
      const int64_t to = is_lstm ? gate_row(row, shape_.size) : row;
      if (to < 0 || to >= outputs(index)) continue;
      const float* from = &block[in_block * depth];
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t i = tap; i < depth; i += taps) out[to * depth + i] = *from++;
      }
    }
  });
}

void Stack::run(const StackCall& call) const {
  // Layers write to the two arrays in turn, and the last one to the caller's.
  int64_t layers_left = shape_.lstm_layers + shape_.conv_layers;
  const Scratch spare(layers_left > 1 ? call.sequences.rows * shape_.width() : 0);
  const auto next_output = [&] { return --layers_left % 2 ? spare.data() : call.y; };

  const float* x = call.x;
  const Packed* matrix = matrices_.data();
  States states = call.states;
  for (int64_t layer = 0; layer < shape_.lstm_layers; ++layer) {
    float* y = next_output();
    const float* scales = layer ? nullptr : input_scales_;
    Recurrence lstm{kernels_, call.sequences, {}, x, scales, call.given_sums, y, call.poll};
    for (int64_t direction = 0; direction < shape_.directions; ++direction, matrix += 2) {
      lstm.directions.push_back({matrix[0], matrix[1], states});
      states.h += call.states_stride;
      states.c += call.states_stride;
    }
    lstm.run();
    x = y;
  }
  for (int64_t layer = 0; layer < shape_.conv_layers; ++layer, ++matrix) {
    call.poll();
    float* y = next_output();
    Convolution{kernels_, call.sequences, *matrix, shape_.activation, shape_.causal, x, y}.run();
    x = y;
  }
}

}  // namespace cover_fast::cpu
