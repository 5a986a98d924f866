#include "layers/stack.h"

#include "layers/convolution.h"

namespace cover_fast::cpu {

Stack::Stack(const StackShape& shape, const Kernels& kernels, const Gemm& first, const Gemm& others,
             const std::function<Word*(int64_t)>& memory)
    : shape_(shape), kernels_(kernels), cell_(kernels.recurrent.cells[shape.cell]) {
  const int64_t gates = cell_.shape.gates * shape.size, width = shape.width();
  const Packed first_input{&first, shape.input_size ? gates : 0, shape.input_size};
  const Packed later_input{&others, gates, width};
  matrices_.reserve(recurrent_matrices() + shape.conv_layers);
  for (int64_t i = 0; i < shape.recurrent_layers * shape.directions; ++i) {
    matrices_.push_back(i < shape.directions ? first_input : later_input);
    matrices_.push_back({&others, gates, shape.size});
  }
  const Packed conv{&others, width, shape.taps * width};
  matrices_.insert(matrices_.end(), shape.conv_layers, conv);

  const int64_t biases = cell_.shape.splits_products ? recurrent_matrices() / 2 * gates : 0;
  int64_t words = biases + (shape.scales_input ? shape.input_size : 0);
  for (const Packed& matrix : matrices_) words += matrix.words();
  Word* next = memory(words);
  for (Packed& matrix : matrices_) {
    matrix.data = next;
    next += matrix.words();
  }
  if (biases) hidden_biases_ = next;
  if (shape.scales_input) input_scales_ = next + biases;
}

float* Stack::hidden_bias(int64_t index) const {
  return hidden_biases_ ? hidden_biases_ + index / 2 * outputs(index + 1) : nullptr;
}

void Stack::pack(const std::function<Affine(int64_t)>& matrix) const {
  for (int64_t i = 0; i < recurrent_matrices(); i += 2) {
    Affine hidden = by_group(matrix(i + 1), cell_.shape.gates);
    hidden.bias.resize(hidden.outputs);
    matrices_[i + 1].pack(hidden.with_bias({}));
    if (outputs(i) == 0) continue;  // the caller brings this product, with both biases
    Affine input = by_group(matrix(i), cell_.shape.gates);
    input.bias.resize(input.outputs);
    if (hidden_bias(i)) {
      std::copy(hidden.bias.begin(), hidden.bias.end(), hidden_bias(i));
    } else {
      for (int64_t j = 0; j < input.outputs; ++j) input.bias[j] += hidden.bias[j];
    }
    matrices_[i].pack(input);
  }
  for (int64_t i = recurrent_matrices(); i < matrices(); ++i) matrices_[i].pack(by_tap(matrix(i)));
}

void Stack::unpack(int64_t index, float* out) const {
  const Packed& matrix = matrices_[index];
  const bool is_recurrent = index < recurrent_matrices();
  const int64_t depth = matrix.depth, taps = is_recurrent ? 1 : shape_.taps;
  parallel_for(matrix.blocks(), kWidestPanel * depth, [&](int64_t begin, int64_t end) {
    Floats block(kWidestPanel * depth);
    const int64_t last = std::min(end * kWidestPanel, matrix.outputs);
    for (int64_t row = begin * kWidestPanel; row < last; ++row) {
      const int64_t in_block = row % kWidestPanel;
      if (in_block == 0) {
        matrix.gemm->unpack(matrix.block(row / kWidestPanel), depth, block.data());
      }
      const int64_t to = is_recurrent ? GateOrder{cell_.shape.gates, shape_.size}.row_at(row) : row;
      const float* from = &block[in_block * depth];
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t i = tap; i < depth; i += taps) out[to * depth + i] = *from++;
      }
    }
  });
}

void Stack::run(const StackCall& call) const {
  // Layers write to the two arrays in turn, and the last one to the caller's.
  int64_t layers_left = shape_.recurrent_layers + shape_.conv_layers;
  const Scratch spare(layers_left > 1 ? call.sequences.rows * shape_.width() : 0);
  const auto next_output = [&] { return --layers_left % 2 ? spare.data() : call.y; };

  const float* x = call.x;
  const Packed* matrix = matrices_.data();
  States states = call.states;
  for (int64_t layer = 0; layer < shape_.recurrent_layers; ++layer) {
    float* y = next_output();
    const float* scales = layer ? nullptr : input_scales_;
    Recurrence recurrence{cell_, call.sequences, {}, x, scales, call.given_sums, y, call.poll};
    for (int64_t direction = 0; direction < shape_.directions; ++direction, matrix += 2) {
      const float* bias = hidden_bias(matrix - matrices_.data());
      recurrence.directions.push_back({matrix[0], matrix[1], bias, states});
      states.h += call.states_stride;
      if (states.c) states.c += call.states_stride;
    }
    recurrence.run();
    x = y;
  }
  for (int64_t layer = 0; layer < shape_.conv_layers; ++layer, ++matrix) {
    call.poll();
    float* y = next_output();
    const int64_t each = (shape_.taps - 1) * call.sequences.count() * shape_.width();
    float* past = call.past ? call.past + layer * each : nullptr;
    Convolution{kernels_, call.sequences, *matrix,    shape_.activation, shape_.causal, x,
                y,        past,           call.starts}
        .run();
    x = y;
  }
}

}  // namespace cover_fast::cpu
