#include "layers/convolution.h"

namespace cover_fast::cpu {
namespace {

// So many windows are written out at once.
constexpr int64_t kChunkRows = 96;

struct Position {
  int64_t sequence, step;
};

// The input at a position that may lie outside its sequence, or null for zeros.
const float* input_at(const Convolution& conv, Position at) {
  const int64_t channels = conv.weights.outputs, taps = conv.weights.depth / channels;
  if (at.step >= conv.sequences.lengths[at.sequence]) return nullptr;
  if (at.step >= 0) return conv.x + conv.sequences.row(at.sequence, at.step) * channels;
  if (!conv.past) return nullptr;
  return conv.past + ((at.step + taps - 1) * conv.sequences.count() + at.sequence) * channels;
}

// Writes out the window of one position as [taps, channels].
void gather_window(const Convolution& conv, Position at, float* out) {
  const int64_t channels = conv.weights.outputs, taps = conv.weights.depth / channels;
  const int64_t first = at.step - (conv.causal ? taps - 1 : taps / 2);
  for (int64_t step = first; step < first + taps; ++step, out += channels) {
    const float* input = input_at(conv, {at.sequence, step});
    input ? std::copy_n(input, channels, out) : std::fill_n(out, channels, 0);
  }
}

// From the oldest row on, so that none is overwritten before it has been read.
void advance_past(const Convolution& conv) {
  const int64_t channels = conv.weights.outputs, reach = conv.weights.depth / channels - 1;
  for (int64_t b = 0; b < conv.sequences.count(); ++b) {
    const int64_t length = conv.sequences.lengths[b];
    for (int64_t i = 0; i < reach && length > 0; ++i) {
      float* row = conv.past + (i * conv.sequences.count() + b) * channels;
      std::copy_n(input_at(conv, {b, length - reach + i}), channels, row);
    }
  }
}

// Whatever threads the caller has left share the windows, and then the blocks of channels.
void convolve_chunk(const Convolution& conv, const Position* positions, int64_t count) {
  const Packed& weights = conv.weights;
  const int64_t channels = weights.outputs, words = weights.input_words();
  const Scratch inputs(count * words), sums(count * channels);
  parallel_for(count, 2 * weights.depth, [&](int64_t begin, int64_t end) {
    const Scratch window(weights.depth);
    for (int64_t i = begin; i < end; ++i) {
      gather_window(conv, positions[i], window.data());
      weights.gemm->encode_input(window.data(), weights.depth, inputs.data() + i * words);
    }
  });
  parallel_for(weights.blocks(), weights.block_cost(count), [&](int64_t begin, int64_t end) {
    weights.multiply(inputs.data(), count, begin, end, {sums.data(), channels});
    const int64_t first = begin * kWidestPanel;
    const int64_t width = std::min(end * kWidestPanel, channels) - first;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = conv.sequences.row(positions[i].sequence, positions[i].step);
      float* y = conv.y + row * channels + first;
      std::copy_n(conv.x + row * channels + first, width, y);
      conv.kernels.decoding.add_activation({sums.data() + i * channels + first}, width,
                                           conv.activation, y);
    }
  });
}

void convolve_windows(const Convolution& conv) {
  std::vector<Position> positions;
  for (int64_t b = 0; b < conv.sequences.count(); ++b) {
    for (int64_t t = 0; t < conv.sequences.lengths[b]; ++t) positions.push_back({b, t});
  }
  const auto convolve_range = [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kChunkRows) {
      convolve_chunk(conv, &positions[first], std::min(kChunkRows, end - first));
    }
  };
  const int64_t count = positions.size();
  if (count < kChunkRows * thread_count()) return convolve_range(0, count);
  parallel_for(count, conv.weights.words() / 8, convolve_range);
}

void convolve_tiles(const Convolution& layer) {
  ConvForward conv{};
  conv.batch = layer.sequences.count();
  conv.channels = layer.weights.outputs;
  conv.taps = 3;
  conv.causal = layer.causal;
  conv.lengths = layer.sequences.lengths.data();
  conv.first_rows = layer.sequences.first_rows.data();
  conv.step_rows = layer.sequences.step_rows.data();
  conv.activation = layer.activation;
  conv.x = layer.x;
  conv.y = layer.y;
  layer.weights.gemm->convolve(conv, layer.weights.data);
}

}  // namespace

Affine by_tap(const Affine& conv) {
  const int64_t taps = conv.depth / conv.outputs;
  const auto read = [read = conv.read, taps](int64_t row, int64_t, int64_t depth, float* out) {
    Floats stored(depth);
    read(row, 0, depth, stored.data());
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t i = tap; i < depth; i += taps) *out++ = stored[i];
    }
  };
  return {conv.outputs, conv.depth, read, conv.bias};
}

// The way is chosen by the weights and the kind of call, so that a sequence gives the same bits in
// any batch. A stream's chunks are mostly too short to repay Winograd's transform of the weights.
void Convolution::run() const {
  const bool by_winograd = weights.depth == 3 * weights.outputs && weights.gemm->convolve && starts;
  by_winograd ? convolve_tiles(*this) : convolve_windows(*this);
  if (past) advance_past(*this);
}

}  // namespace cover_fast::cpu
