// The schemas of the ops that several libraries of kernels have. No op takes a string, since the
// stable ABI of torch 2.10 to 2.13 leaks every one.
#pragma once

namespace cover_fast {

inline constexpr const char* kSharedSchemas[] = {
    "conv_layer(Tensor x, Tensor weight, Tensor bias, Tensor? lengths, int activation, "
    "bool keep_slope, bool causal=False) -> (Tensor, Tensor)",
    // A bare overload is the same kernel, without the autograd rule that Python gives the other.
    "conv_layer.bare(Tensor x, Tensor weight, Tensor bias, Tensor? lengths, int activation, "
    "bool keep_slope, bool causal=False) -> (Tensor, Tensor)",
    "conv_layer_backward(Tensor grad_y, Tensor slope, Tensor x, Tensor weight, Tensor? lengths, "
    "bool causal=False) -> (Tensor, Tensor, Tensor)",
    "additive_attention(Tensor query, Tensor keys, Tensor values, Tensor v, Tensor? mask) "
    "-> (Tensor, Tensor)",
    "additive_attention_backward(Tensor grad_context, Tensor grad_weights, Tensor weights, "
    "Tensor query, Tensor keys, Tensor values, Tensor v, Tensor? mask, bool query_only) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    "additive_scores(Tensor query, Tensor keys, Tensor v) -> Tensor",
    "additive_scores_backward(Tensor grad_scores, Tensor query, Tensor keys, Tensor v) "
    "-> (Tensor, Tensor, Tensor)",
};

}  // namespace cover_fast
