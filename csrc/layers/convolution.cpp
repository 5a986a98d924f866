#include "layers/convolution.h"

namespace cover_fast::cpu {
namespace {

// So many windows are written out at once.
constexpr int64_t kChunkRows = 96;

struct Position {
  int64_t sequence, step;
};

// Writes out the window of one position as [taps, channels].
void gather_window(const Convolution& conv, Position at, float* out) {
  const int64_t channels = conv.weights.outputs, taps = conv.weights.depth / channels;
  const int64_t first = at.step - (conv.causal ? taps - 1 : taps / 2);
  for (int64_t step = first; step < first + taps; ++step, out += channels) {
    if (step < 0 || step >= conv.sequences.lengths[at.sequence]) {
      std::fill_n(out, channels, 0);
    } else {
      std::copy_n(conv.x + conv.sequences.row(at.sequence, step) * channels, channels, out);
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
      weights.products->encode_input(window.data(), weights.depth, inputs.data() + i * words);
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

// The way is chosen by the weights alone, so that a sequence gives the same bits in any batch.
void Convolution::run() const {
  const int64_t channels = weights.outputs, taps = weights.depth / channels;
  if (taps != 3 || !weights.products->convolve) return convolve_windows(*this);
  ConvForward conv{};
  conv.batch = sequences.count();
  conv.channels = channels;
  conv.taps = taps;
  conv.causal = causal;
  conv.lengths = sequences.lengths.data();
  conv.first_rows = sequences.first_rows.data();
  conv.step_rows = sequences.step_rows.data();
  conv.activation = activation;
  conv.x = x;
  conv.y = y;
  weights.products->convolve(conv, weights.data);
}

}  // namespace cover_fast::cpu
