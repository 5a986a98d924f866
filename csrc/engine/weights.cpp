#include "engine/weights.h"

#include <cstring>
#include <map>
#include <stdexcept>

namespace cover_fast::cpu::engine {
namespace {

template <class To>
To bit_cast(const void* from) {
  To to;
  std::memcpy(&to, from, sizeof(to));
  return to;
}

float from_float32(const char* at) { return bit_cast<float>(at); }

float from_float64(const char* at) { return bit_cast<double>(at); }

float from_bfloat16(const char* at) {
  const uint32_t bits = uint32_t{bit_cast<uint16_t>(at)} << 16;
  return bit_cast<float>(&bits);
}

// Without branches, so that it is vectorised, and without arithmetic on denormals.
float from_float16(const char* at) {
  const uint32_t half = bit_cast<uint16_t>(at), exponent = half & 0x7c00;
  const uint32_t tiny = -(exponent == 0), infinite = -(exponent == 0x7c00);
  const uint32_t moved = ((half & 0x7fff) << 13) + (112 << 23) + (tiny & 1 << 23);
  const uint32_t implied_one = tiny & 113 << 23;
  const float magnitude = bit_cast<float>(&moved) - bit_cast<float>(&implied_one);
  const uint32_t bits = bit_cast<uint32_t>(&magnitude) | half >> 15 << 31 | (infinite & 255 << 23);
  return bit_cast<float>(&bits);
}

// Returns whether all the values are finite.
template <int kBytes, float kConvert(const char*)>
bool convert(const char* __restrict from, int64_t count, float* __restrict out) {
  uint32_t overflow = 0;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = kConvert(from + i * kBytes);
    overflow |= (bit_cast<uint32_t>(out + i) & 0x7f800000) + (1 << 23);
  }
  return overflow >> 31 == 0;
}

struct Format {
  int64_t bytes;
  bool (*convert)(const char*, int64_t, float*);
};

}  // namespace

Affine Weights::matrix(const std::string& name, int64_t outputs, int64_t depth) const {
  const std::map<std::string, Format> formats = {{"F32", {4, convert<4, from_float32>}},
                                                 {"F16", {2, convert<2, from_float16>}},
                                                 {"BF16", {2, convert<2, from_bfloat16>}},
                                                 {"F64", {8, convert<8, from_float64>}}};
  const Stored stored = fetch_(name);
  const auto found = formats.find(stored.dtype);
  if (found == formats.end() || outputs < 1 || depth < 1 ||
      double(outputs) * depth * found->second.bytes != stored.bytes) {
    throw std::invalid_argument("the model's " + name + " does not have the shape of its config");
  }
  const auto read = [=, format = found->second](int64_t row, int64_t first, int64_t count,
                                                float* out) {
    if (!format.convert(stored.data.get() + (row * depth + first) * format.bytes, count, out)) {
      throw std::invalid_argument("the model's " + name + " holds NaN or infinity");
    }
  };
  return {outputs, depth, read, {}};
}

Floats Weights::vector(const std::string& name, int64_t size) const {
  const Affine row = matrix(name, 1, size);
  Floats values(size);
  row.read(0, 0, size, values.data());
  return values;
}

Affine Weights::linear(const std::string& name, int64_t outputs, int64_t depth) const {
  return matrix(name + ".weight", outputs, depth).with_bias(vector(name + ".bias", outputs));
}

Floats Weights::lstm_bias(const std::string& prefix, const std::string& suffix,
                          int64_t size) const {
  Floats sum = vector(prefix + ".bias_ih" + suffix, size);
  const Floats other = vector(prefix + ".bias_hh" + suffix, size);
  for (int64_t i = 0; i < size; ++i) sum[i] += other[i];
  return sum;
}

}  // namespace cover_fast::cpu::engine
