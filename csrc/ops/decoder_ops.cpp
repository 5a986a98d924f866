// The decoder's way from tensors to its steps. Their arguments are the tuples `LoopInputs`,
// `SavedTensors` and `Gradients` of cover_fast/ops/fused_loss/decoder_steps.py, and results are
// written in place.
#include <torch/csrc/stable/library.h>

#include "ops/decoder_steps.h"
#include "ops/lengths.h"
#include "ops/operand.h"

namespace cover_fast::cpu {
namespace {

using Tensors = std::vector<Tensor>;

const Placement kFloat = cpu_floats();

void check_count(const char* name, const Tensors& tensors, size_t count) {
  if (tensors.size() != count) refuse(name, " must hold ", count, " tensors, got ", tensors.size());
}

class DecoderArguments {
 public:
  // `weights` are the query's, and then each layer's for its input and for its state.
  DecoderArguments(const Tensor& lengths, const Tensor& h_0, const Tensor& c_0,
                   const Tensors& weights, const Tensor& keys, const Tensor& values,
                   const Tensor& v, const Tensor& mask, const std::optional<Tensor>& dropout,
                   const Tensors& saved, bool bfloat16) {
    check_dimensions("h_0", h_0, 3);
    check_dimensions("keys", keys, 3);
    check_dimensions("values", values, 3);
    check_count("saved", saved, 6);
    check_dimensions("gates", saved[0], 3);
    const int64_t layers = h_0.size(0), batch = h_0.size(1), size = h_0.size(2);
    const int64_t steps = keys.size(1), width = keys.size(2), value_width = values.size(2);
    if (layers == 0) refuse("h_0 must have a layer, got ", describe(h_0.sizes()));
    rows_ = saved[0].size(1);

    in.layers = layers;
    in.size = size;
    kFloat.with(ScalarType::Long).check("lengths", lengths, {batch});
    in.step_rows = checked_step_rows(checked_lengths(lengths, rows_), rows_);
    in.h_0 = held<float>("h_0", h_0, h_0.sizes());
    in.c_0 = held<float>("c_0", c_0, h_0.sizes());
    check_count("weights", weights, 1 + 2 * layers);
    in.query_weight = held_weight(weights[0], {width, size});
    for (int64_t i = 0; i < layers; ++i) {
      const int64_t inputs = i == 0 ? value_width : size;
      in.input_weights.push_back(held_weight(weights[1 + 2 * i], {4 * size, inputs}));
      in.hidden_weights.push_back(held_weight(weights[2 + 2 * i], {4 * size, size}));
    }
    in.memory = {batch,
                 1,
                 steps,
                 width,
                 value_width,
                 nullptr,
                 held<float>("keys", keys, {batch, steps, width}),
                 held<float>("values", values, {batch, steps, value_width}),
                 held<float>("v", v, {width}),
                 held<bool>("mask", mask, {batch, steps}, ScalarType::Bool)};
    in.dropout = dropout ? held<float>("dropout", *dropout, {layers - 1, rows_, size}) : nullptr;
    in.gemm = &gemm_in(bfloat16);
  }

  template <class Float>
  decoder::SavedTensors<Float> pointers(const Tensors& saved) const {
    return {kFloat.writable<float>("gates", saved[0], {in.layers, rows_, 4 * in.size}),
            kFloat.writable<float>("h", saved[1], {in.layers, rows_, in.size}),
            kFloat.writable<float>("c", saved[2], {in.layers, rows_, in.size}),
            kFloat.writable<float>("queries", saved[3], {rows_, in.memory.width}),
            kFloat.writable<float>("attention", saved[4], {rows_, in.memory.steps}),
            kFloat.writable<float>("contexts", saved[5], {rows_, in.memory.value_width})};
  }

  decoder::Gradients gradients(const Tensors& grads) const {
    check_count("grads", grads, 5);
    return {kFloat.writable<float>("grad_gates", grads[0], {in.layers, rows_, 4 * in.size}),
            kFloat.writable<float>("grad_h", grads[1], {in.layers, rows_, in.size}),
            kFloat.writable<float>("grad_contexts", grads[2], {rows_, in.memory.value_width}),
            kFloat.writable<float>("grad_h_0", grads[3], {in.layers, in.memory.batch, in.size}),
            kFloat.writable<float>("grad_c_0", grads[4], {in.layers, in.memory.batch, in.size})};
  }

  decoder::Inputs in;

 private:
  template <class T>
  const T* held(const char* name, const Tensor& any, Shape shape,
                ScalarType dtype = ScalarType::Float) {
    return input<T>(alive_.emplace_back(kFloat.with(dtype).checked(name, any, shape)));
  }

  Matrix held_weight(const Tensor& any, Shape shape) {
    kFloat.check("weights", any, shape);
    const Operand weight("weights", any);
    alive_.push_back(weight.tensor);
    return weight.matrix;
  }

  int64_t rows_;
  Tensors alive_;
};

void decoder_steps(const Tensor& lengths, const Tensor& h_0, const Tensor& c_0,
                   const Tensors& weights, const Tensor& keys, const Tensor& values,
                   const Tensor& v, const Tensor& mask, const std::optional<Tensor>& dropout,
                   const Tensors& saved, bool bfloat16) {
  const DecoderArguments args(lengths, h_0, c_0, weights, keys, values, v, mask, dropout, saved,
                              bfloat16);
  decoder::forward(args.in, args.pointers<float>(saved));
}

void decoder_steps_backward(const Tensor& lengths, const Tensor& h_0, const Tensor& c_0,
                            const Tensors& weights, const Tensor& keys, const Tensor& values,
                            const Tensor& v, const Tensor& mask,
                            const std::optional<Tensor>& dropout, const Tensors& saved,
                            const Tensors& grads, bool bfloat16) {
  const DecoderArguments args(lengths, h_0, c_0, weights, keys, values, v, mask, dropout, saved,
                              bfloat16);
  decoder::backward(args.in, args.pointers<const float>(saved), args.gradients(grads));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cpu, m) {
  m.def(
      "decoder_steps(Tensor lengths, Tensor h_0, Tensor c_0, Tensor[] weights, Tensor keys, "
      "Tensor values, Tensor v, Tensor mask, Tensor? dropout, Tensor(a!)[] saved, "
      "bool bfloat16) -> ()");
  m.def(
      "decoder_steps_backward(Tensor lengths, Tensor h_0, Tensor c_0, Tensor[] weights, "
      "Tensor keys, Tensor values, Tensor v, Tensor mask, Tensor? dropout, Tensor[] saved, "
      "Tensor(a!)[] grads, bool bfloat16) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(cover_fast_cpu, CPU, m) {
  m.impl("decoder_steps", TORCH_BOX(&decoder_steps));
  m.impl("decoder_steps_backward", TORCH_BOX(&decoder_steps_backward));
}

}  // namespace cover_fast::cpu
