// Checks of the ops' arguments. A kernel trusts its sizes, and torch.ops can be called with
// anything, so every tensor passes through `checked` on its way to a pointer.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "activation.h"

namespace cover_fast {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

// Reaches Python as a ValueError, or under torch 2.16 as a RuntimeError.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

inline std::string describe(Shape shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

inline void check_dimensions(const char* name, const Tensor& tensor, int64_t dimensions) {
  if (!tensor.defined()) refuse(name, " must be a tensor, got None");
  if (tensor.dim() != dimensions) {
    refuse(name, " must have ", dimensions, " dimensions, got ", describe(tensor.sizes()));
  }
}

// The device and dtype that an op's tensors share.
struct Placement {
  torch::stable::Device device;
  ScalarType dtype;

  Placement with(ScalarType other) const { return {device, other}; }

  void check(const char* name, const Tensor& tensor, Shape shape) const {
    if (!tensor.defined()) refuse(name, " must be a tensor, got None");
    if (!tensor.sizes().equals(shape)) {
      refuse(name, " must have shape ", describe(shape), ", got ", describe(tensor.sizes()));
    }
    if (tensor.scalar_type() != dtype) {
      refuse(name, " must have dtype ", dtype, ", got ", tensor.scalar_type());
    }
    if (!(tensor.device() == device)) refuse(name, " must be on the device of the other tensors");
  }

  // `tensor` itself, or a dense copy of it.
  Tensor checked(const char* name, const Tensor& tensor, Shape shape) const {
    check(name, tensor, shape);
    return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
  }

  template <class T>
  T* writable(const char* name, const Tensor& tensor, Shape shape) const {
    check(name, tensor, shape);
    if (!tensor.is_contiguous()) refuse(name, " is written in place, and must be contiguous");
    return static_cast<T*>(tensor.mutable_data_ptr());
  }

  Tensor empty(Shape shape) const {
    return torch::stable::empty(shape, dtype, std::nullopt, device);
  }
};

inline Placement cpu_floats() {
  return {torch::stable::Device(torch::headeronly::DeviceType::CPU), ScalarType::Float};
}

// Up to three axes on the CPU. It goes around torch's dispatcher, which would take as long as a
// small layer's step.
inline Tensor new_floats(Shape shape) {
  int64_t strides[3], stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(shape.size(), shape.data(), strides,
                                                  aoti_torch_dtype_float32(),
                                                  aoti_torch_device_type_cpu(), 0, &handle));
  return Tensor(handle);
}

template <class T>
const T* input(const Tensor& tensor) {
  return static_cast<const T*>(tensor.const_data_ptr());
}

template <class T>
const T* input(const std::optional<Tensor>& tensor) {
  return tensor ? input<T>(*tensor) : nullptr;
}

template <class T>
T* output(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

inline Activation checked_activation(int64_t number) {
  if (number < 0 || number > int(Activation::kSigmoid)) {
    refuse("activation must be 0 for relu, 1 for tanh or 2 for sigmoid, got ", number);
  }
  return Activation(number);
}

struct ConvArguments {
  int64_t batch, steps, channels, taps;
  Tensor x, weight;
  std::optional<Tensor> lengths;

  ConvArguments(const Placement& place, const Tensor& any_x, const Tensor& any_weight,
                const std::optional<Tensor>& any_lengths) {
    check_dimensions("x", any_x, 3);
    check_dimensions("weight", any_weight, 3);
    batch = any_x.size(0), steps = any_x.size(1), channels = any_x.size(2);
    taps = any_weight.size(2);
    if (channels == 0) refuse("x must have at least one channel, got ", describe(any_x.sizes()));
    if (taps % 2 == 0) refuse("weight must have an odd kernel size, got ", taps);
    x = place.checked("x", any_x, any_x.sizes());
    weight = place.checked("weight", any_weight, {channels, channels, taps});
    if (any_lengths)
      lengths = place.with(ScalarType::Long).checked("lengths", *any_lengths, {batch});
  }
};

struct ScoreArguments {
  int64_t batch, queries, steps, width;
  Tensor query, keys, v;

  ScoreArguments(const Placement& place, const Tensor& any_query, const Tensor& any_keys,
                 const Tensor& any_v) {
    check_dimensions("query", any_query, 3);
    check_dimensions("keys", any_keys, 3);
    batch = any_query.size(0), queries = any_query.size(1), width = any_query.size(2);
    steps = any_keys.size(1);
    query = place.checked("query", any_query, any_query.sizes());
    keys = place.checked("keys", any_keys, {batch, steps, width});
    v = place.checked("v", any_v, {width});
  }
};

struct AttentionArguments : ScoreArguments {
  int64_t value_width;
  Tensor values;
  std::optional<Tensor> mask;

  AttentionArguments(const Placement& place, const Tensor& any_query, const Tensor& any_keys,
                     const Tensor& any_values, const Tensor& any_v,
                     const std::optional<Tensor>& any_mask)
      : ScoreArguments(place, any_query, any_keys, any_v) {
    check_dimensions("values", any_values, 3);
    value_width = any_values.size(2);
    values = place.checked("values", any_values, {batch, steps, value_width});
    if (any_mask) mask = place.with(ScalarType::Bool).checked("mask", *any_mask, {batch, steps});
  }
};

}  // namespace cover_fast
