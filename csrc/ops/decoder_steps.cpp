#include "ops/decoder_steps.h"

#include <deque>

#include "kernels/isa.h"
#include "kernels/sharing.h"
#include "ops/runtime.h"

namespace cover_fast::cpu::decoder {
namespace {

// The right operand of a product at every step, packed once.
class Held {
 public:
  Held(const DenseGemm& gemm, const Matrix& b)
      : gemm_(gemm),
        depth_(b.rows),
        columns_(b.columns),
        packed_(ceil_div(depth_, gemm.per_word) * round_up(columns_, kWidestPanel)) {
    gemm.pack(b, packed_.data());
  }

  void multiply(const float* a, int64_t rows, float* out, bool accumulate) const {
    const Target target{out, columns_, accumulate};
    gemm_.matmul_packed(dense(a, rows, depth_), packed_.data(), columns_, target);
  }

 private:
  const DenseGemm& gemm_;
  const int64_t depth_, columns_;
  const Scratch packed_;
};

enum class Way { kForward, kBackward };

struct Weights {
  std::deque<Held> input, hidden;
  const Held query;

  Weights(const Inputs& in, Way way) : query(*in.gemm, operand(in.query_weight, way)) {
    for (int64_t layer = 0; layer < in.layers; ++layer) {
      input.emplace_back(*in.gemm, operand(in.input_weights[layer], way));
      hidden.emplace_back(*in.gemm, operand(in.hidden_weights[layer], way));
    }
  }

  static Matrix operand(const Matrix& weight, Way way) {
    return way == Way::kForward ? weight.transposed() : weight;
  }
};

// One step of the sentences from `first` on, and where their rows lie in each array.
struct Part {
  const Inputs& in;
  int64_t step, first, count;

  // In an array of [layers, rows, width].
  template <class Float>
  Float* of(Float* array, int64_t width, int64_t layer = 0) const {
    return array + (layer * in.step_rows.back() + in.step_rows[step] + first) * width;
  }

  // In an array of [layers, batch, size].
  template <class Float>
  Float* of_batch(Float* array, int64_t layer) const {
    return array + (layer * in.memory.batch + first) * in.size;
  }

  // Their state before this step.
  template <class Float, class Written>
  Float* before(Float* initial, Written* states, int64_t layer) const {
    if (step == 0) return of_batch(initial, layer);
    return Part{in, step - 1, first, count}.of(states, in.size, layer);
  }

  AttentionInputs attending(const float* queries) const {
    AttentionInputs own = in.memory;
    own.batch = count;
    own.query = of(queries, own.width);
    own.keys += first * own.steps * own.width;
    own.values += first * own.steps * own.value_width;
    own.mask += first * own.steps;
    return own;
  }
};

void step_forward(const Part& part, const Weights& weights, const SavedTensors<float>& out) {
  const Inputs& in = part.in;
  const int64_t size = in.size, count = part.count;
  const float* top = part.before(in.h_0, out.h, in.layers - 1);
  weights.query.multiply(top, count, part.of(out.queries, in.memory.width), false);
  float* context = part.of(out.contexts, in.memory.value_width);
  float* attention = part.of(out.attention, in.memory.steps);
  kernels().attention_forward({part.attending(out.queries), context, attention});

  const Scratch dropped(count * size);
  const float* x = context;
  for (int64_t layer = 0; layer < in.layers; ++layer) {
    if (layer > 0 && in.dropout) {
      const float* scale = part.of(in.dropout, size, layer - 1);
      for (int64_t i = 0; i < count * size; ++i) dropped.data()[i] = x[i] * scale[i];
      x = dropped.data();
    }
    float* gates = part.of(out.gates, 4 * size, layer);
    weights.input[layer].multiply(x, count, gates, true);
    weights.hidden[layer].multiply(part.before(in.h_0, out.h, layer), count, gates, true);
    float* h = part.of(out.h, size, layer);
    kernels().cell_forward(
        {count, size, gates, part.before(in.c_0, out.c, layer), h, part.of(out.c, size, layer)});
    x = h;
  }
}

// Adds to the gradient of the output below `layer`, from that of the layer's gates.
void pass_down(const Part& part, const Held& weight, int64_t layer, const Gradients& grad) {
  const Inputs& in = part.in;
  const float* grad_gates = part.of(grad.gates, 4 * in.size, layer);
  float* below = part.of(grad.h, in.size, layer - 1);
  if (!in.dropout) return weight.multiply(grad_gates, part.count, below, true);
  const Scratch dropped(part.count * in.size);
  weight.multiply(grad_gates, part.count, dropped.data(), false);
  const float* scale = part.of(in.dropout, in.size, layer - 1);
  for (int64_t i = 0; i < part.count * in.size; ++i) below[i] += dropped.data()[i] * scale[i];
}

void step_backward(const Part& part, const Weights& weights, const SavedTensors<const float>& saved,
                   const Gradients& grad) {
  const Inputs& in = part.in;
  const int64_t size = in.size, count = part.count;
  for (int64_t layer = in.layers - 1; layer >= 0; --layer) {
    float* grad_gates = part.of(grad.gates, 4 * size, layer);
    kernels().cell_backward({count, size, part.of(saved.gates, 4 * size, layer),
                             part.before(in.c_0, saved.c, layer), part.of(grad.h, size, layer),
                             part.of_batch(grad.c_0, layer), grad_gates});
    weights.hidden[layer].multiply(grad_gates, count, part.before(grad.h_0, grad.h, layer), true);
    if (layer > 0) pass_down(part, weights.input[layer], layer, grad);
  }
  float* grad_context = part.of(grad.contexts, in.memory.value_width);
  weights.input[0].multiply(part.of(grad.gates, 4 * size), count, grad_context, true);

  const std::vector<float> grad_attention(count * in.memory.steps);  // the loss does not read it
  const Scratch grad_query(count * in.memory.width);
  kernels().attention_backward(
      {part.attending(saved.queries), part.of(saved.attention, in.memory.steps), grad_context,
       grad_attention.data(), grad_query.data(), nullptr, nullptr, nullptr});
  float* grad_top = part.before(grad.h_0, grad.h, in.layers - 1);
  weights.query.multiply(grad_query.data(), count, grad_top, true);
}

// Calls body(part, weights) on parts that cover all steps, each sentence's in order.
template <class Body>
void for_each_part(const Inputs& in, Way way, const Body& body) {
  const int64_t steps = in.step_rows.size() - 1, rows = in.step_rows.back();
  const int64_t size = 4 * in.size * (in.memory.value_width + (2 * in.layers - 1) * in.size);
  in_parallel_region(rows * size, [&] {
    const Weights weights(in, way);
    const auto take = [&](int64_t first, int64_t last) {
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t t = way == Way::kForward ? i : steps - 1 - i;
        const int64_t count = std::min(last, in.step_rows[t + 1] - in.step_rows[t]) - first;
        if (count > 0) body(Part{in, t, first, count}, weights);
      }
    };
    for_each_sequence_group(size, in.step_rows.data(), steps, in.memory.batch, take);
  });
}

}  // namespace

void forward(const Inputs& in, const SavedTensors<float>& out) {
  for_each_part(in, Way::kForward, [&](const Part& part, const Weights& weights) {
    step_forward(part, weights, out);
  });
}

void backward(const Inputs& in, const SavedTensors<const float>& saved, const Gradients& grad) {
  for_each_part(in, Way::kBackward, [&](const Part& part, const Weights& weights) {
    step_backward(part, weights, saved, grad);
  });
}

}  // namespace cover_fast::cpu::decoder
