// The CPU ops: the way from tensors to the kernels. Fake-tensor and autograd rules are in
// cover_fast/ops.
#include <torch/csrc/stable/library.h>

#include <tuple>

#include "arguments.h"
#include "kernels/isa.h"
#include "ops/lengths.h"
#include "schemas.h"

namespace cover_fast::cpu {
namespace {

const Placement kFloat = cpu_floats();

// On the CPU, x may also be [N, C]: packed rows, which `lengths` then describe.
struct ConvBatch : ConvArguments {
  std::vector<int64_t> sentence_lengths, step_rows;

  ConvBatch(const Tensor& any_x, const Tensor& any_weight, const std::optional<Tensor>& any_lengths)
      : ConvBatch(any_x, any_weight, any_lengths,
                  any_x.defined() && any_x.dim() == 2 && any_lengths) {}

  ConvInputs pointers(bool causal) const {
    return {static_cast<int64_t>(sentence_lengths.size()),
            steps,
            channels,
            taps,
            sentence_lengths.data(),
            input<float>(x),
            input<float>(weight),
            step_rows.empty() ? nullptr : step_rows.data(),
            causal};
  }

 private:
  ConvBatch(const Tensor& any_x, const Tensor& any_weight, const std::optional<Tensor>& any_lengths,
            bool packed)
      : ConvArguments(kFloat, packed ? torch::stable::unsqueeze(any_x, 0) : any_x, any_weight,
                      packed ? std::nullopt : any_lengths),
        sentence_lengths(any_lengths ? checked_lengths(*any_lengths, steps)
                                     : std::vector<int64_t>(batch, steps)) {
    if (packed) step_rows = checked_step_rows(sentence_lengths, steps);
  }
};

AttentionInputs pointers(const ScoreArguments& args) {
  return {args.batch,
          args.queries,
          args.steps,
          args.width,
          0,
          input<float>(args.query),
          input<float>(args.keys),
          nullptr,
          input<float>(args.v),
          nullptr};
}

AttentionInputs pointers(const AttentionArguments& args) {
  AttentionInputs in = pointers(static_cast<const ScoreArguments&>(args));
  in.value_width = args.value_width;
  in.values = input<float>(args.values);
  in.mask = input<bool>(args.mask);
  return in;
}

std::tuple<Tensor, Tensor> conv_layer(const Tensor& x, const Tensor& weight, const Tensor& any_bias,
                                      const std::optional<Tensor>& lengths, int64_t activation,
                                      bool keep_slope, bool causal) {
  const ConvBatch args(x, weight, lengths);
  const Tensor bias = kFloat.checked("bias", any_bias, {args.channels});
  const Tensor y = kFloat.empty(x.sizes());
  const Tensor slope = keep_slope ? kFloat.empty(x.sizes()) : kFloat.empty({0});
  kernels().conv_forward({args.pointers(causal), input<float>(bias), checked_activation(activation),
                          output<float>(y), keep_slope ? output<float>(slope) : nullptr});
  return {y, slope};
}

std::tuple<Tensor, Tensor, Tensor> conv_layer_backward(const Tensor& any_grad_y,
                                                       const Tensor& any_slope, const Tensor& x,
                                                       const Tensor& weight,
                                                       const std::optional<Tensor>& lengths,
                                                       bool causal) {
  const ConvBatch args(x, weight, lengths);
  const Tensor grad_y = kFloat.checked("grad_y", any_grad_y, x.sizes());
  const Tensor slope = kFloat.checked("slope", any_slope, x.sizes());
  const Tensor grad_x = kFloat.empty(x.sizes()), grad_weight = kFloat.empty(weight.sizes());
  const Tensor grad_bias = kFloat.empty({args.channels});
  kernels().conv_backward({args.pointers(causal), input<float>(slope), input<float>(grad_y),
                           output<float>(grad_x), output<float>(grad_weight),
                           output<float>(grad_bias)});
  return {grad_x, grad_weight, grad_bias};
}

std::tuple<Tensor, Tensor> additive_attention(const Tensor& query, const Tensor& keys,
                                              const Tensor& values, const Tensor& v,
                                              const std::optional<Tensor>& mask) {
  const AttentionArguments args(kFloat, query, keys, values, v, mask);
  const Tensor context = kFloat.empty({args.batch, args.queries, args.value_width});
  const Tensor weights = kFloat.empty({args.batch, args.queries, args.steps});
  kernels().attention_forward({pointers(args), output<float>(context), output<float>(weights)});
  return {context, weights};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> additive_attention_backward(
    const Tensor& any_grad_context, const Tensor& any_grad_weights, const Tensor& any_weights,
    const Tensor& query, const Tensor& keys, const Tensor& values, const Tensor& v,
    const std::optional<Tensor>& mask, bool query_only) {
  const AttentionArguments args(kFloat, query, keys, values, v, mask);
  const Tensor weights =
      kFloat.checked("weights", any_weights, {args.batch, args.queries, args.steps});
  const Tensor grad_weights = kFloat.checked("grad_weights", any_grad_weights, weights.sizes());
  const Tensor grad_context = kFloat.checked("grad_context", any_grad_context,
                                             {args.batch, args.queries, args.value_width});
  const auto like = [&](const Tensor& x) {
    return query_only ? kFloat.empty({0}) : kFloat.empty(x.sizes());
  };
  const auto wanted = [&](const Tensor& grad) {
    return query_only ? nullptr : output<float>(grad);
  };
  const Tensor grad_query = kFloat.empty(query.sizes());
  const Tensor grad_keys = like(keys), grad_values = like(values), grad_v = like(v);
  kernels().attention_backward({pointers(args), input<float>(weights), input<float>(grad_context),
                                input<float>(grad_weights), output<float>(grad_query),
                                wanted(grad_keys), wanted(grad_values), wanted(grad_v)});
  return {grad_query, grad_keys, grad_values, grad_v};
}

Tensor additive_scores(const Tensor& query, const Tensor& keys, const Tensor& v) {
  const ScoreArguments args(kFloat, query, keys, v);
  const Tensor scores = kFloat.empty({args.batch, args.queries, args.steps});
  kernels().scores_forward(pointers(args), output<float>(scores));
  return scores;
}

std::tuple<Tensor, Tensor, Tensor> additive_scores_backward(const Tensor& any_grad_scores,
                                                            const Tensor& query, const Tensor& keys,
                                                            const Tensor& v) {
  const ScoreArguments args(kFloat, query, keys, v);
  const Tensor grad_scores =
      kFloat.checked("grad_scores", any_grad_scores, {args.batch, args.queries, args.steps});
  const Tensor grad_query = kFloat.empty(query.sizes()), grad_keys = kFloat.empty(keys.sizes());
  const Tensor grad_v = kFloat.empty(v.sizes());
  kernels().scores_backward({pointers(args), input<float>(grad_scores), output<float>(grad_query),
                             output<float>(grad_keys), output<float>(grad_v)});
  return {grad_query, grad_keys, grad_v};
}

Tensor dropout(const Tensor& any_x, double rate, const Tensor& seed) {
  if (!any_x.defined()) refuse("x must be a tensor, got None");
  if (!(rate >= 0 && rate < 1)) refuse("rate must be at least 0 and below 1, got ", rate);
  kFloat.with(ScalarType::Long).check("seed", seed, {});
  const Tensor x = kFloat.checked("x", any_x, any_x.sizes()), y = kFloat.empty(x.sizes());
  kernels().dropout(
      {x.numel(), rate, uint64_t(*input<int64_t>(seed)), input<float>(x), output<float>(y)});
  return y;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(cover_fast_cpu, m) {
  for (const char* schema : kSharedSchemas) m.def(schema);
  m.def(
      "additive_attention.bare(Tensor query, Tensor keys, Tensor values, Tensor v, "
      "Tensor? mask) -> (Tensor, Tensor)");
  m.def("dropout(Tensor x, float rate, Tensor seed) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(cover_fast_cpu, CPU, m) {
  m.impl("conv_layer", TORCH_BOX(&conv_layer));
  m.impl("conv_layer.bare", TORCH_BOX(&conv_layer));
  m.impl("conv_layer_backward", TORCH_BOX(&conv_layer_backward));
  m.impl("additive_attention", TORCH_BOX(&additive_attention));
  m.impl("additive_attention.bare", TORCH_BOX(&additive_attention));
  m.impl("additive_attention_backward", TORCH_BOX(&additive_attention_backward));
  m.impl("additive_scores", TORCH_BOX(&additive_scores));
  m.impl("additive_scores_backward", TORCH_BOX(&additive_scores_backward));
  m.impl("dropout", TORCH_BOX(&dropout));
}

}  // namespace cover_fast::cpu
