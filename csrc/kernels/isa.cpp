#include "kernels/isa.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(COVER_FAST_AMX)
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace cover_fast::cpu {
namespace {

#if defined(__aarch64__) && defined(__linux__)
bool has_dot_product() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__aarch64__) && defined(__APPLE__)
bool has_dot_product() { return true; }
#elif defined(__aarch64__)
bool has_dot_product() { return false; }
#elif defined(COVER_FAST_AVX_VNNI)
bool has_avx_vnni() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & 1 << 4);
}
#endif

#if defined(COVER_FAST_AVX512_BF16)
const DenseGemm* avx512_bfloat16() {
  return __builtin_cpu_supports("avx512bf16") ? &avx512bf16::kGemm : nullptr;
}
#elif defined(__x86_64__)
const DenseGemm* avx512_bfloat16() { return nullptr; }
#endif

#if defined(COVER_FAST_AMX)
// A process must ask Linux for the tiles. That enlarges its signal frames, so it waits until they
// are needed.
const DenseGemm* amx_bfloat16() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax, ebx, ecx, edx;
  const bool has_unit = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & 1 << 22);
  const bool may_use = has_unit && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return may_use ? &amx::kGemm : nullptr;
}
#else
const DenseGemm* amx_bfloat16() { return nullptr; }
#endif

std::atomic<const Isa*> selected{nullptr};

}  // namespace

const Gemm& Isa::gemm(Precision precision) const {
  const Gemm* all[] = {&kernels->float32, &kernels->float16, &quantized->int8,
                       &quantized->int4,  &quantized->int16, &quantized->split};
  return *all[int(precision)];
}

const std::vector<Isa>& supported() {
  static const std::vector<Isa> isas = [] {
    std::vector<Isa> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
        if (__builtin_cpu_supports("avx512vnni")) {
          found.push_back(
              {"avx512vnni", &avx512::kKernels, &avx512vnni::kQuantized, avx512_bfloat16()});
        }
        found.push_back({"avx512", &avx512::kKernels, &avx512::kQuantized});
      }
#if defined(COVER_FAST_AVX_VNNI)
      if (has_avx_vnni()) found.push_back({"avxvnni", &avx2::kKernels, &avxvnni::kQuantized});
#endif
      found.push_back({"avx2", &avx2::kKernels, &avx2::kQuantized});
    }
#elif defined(__aarch64__)
    if (has_dot_product()) found.push_back({"armdot", &portable::kKernels, &armdot::kQuantized});
#endif
    found.push_back({"portable", &portable::kKernels, &portable::kQuantized});
    return found;
  }();
  return isas;
}

const Isa& active() {
  if (!selected) {
    const char* forced = std::getenv("COVER_FAST_CPU_ISA");
    select_isa(forced && *forced ? forced : supported().front().name);
  }
  return *selected;
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : supported()) names.push_back(isa.name);
  return names;
}

void select_isa(const std::string& name) {
  std::string choices;
  for (const Isa& isa : supported()) {
    if (isa.name == name) {
      selected = &isa;
      return;
    }
    choices += (choices.empty() ? "" : ", ") + isa.name;
  }
  throw std::invalid_argument("COVER_FAST_CPU_ISA must be one that this processor has (" + choices +
                              "), got '" + name + "'");
}

std::string active_isa() { return active().name; }

const Kernels& kernels() { return *active().kernels; }

const DenseGemm& bfloat16_gemm() {
  if (!active().bfloat16) {
    throw std::invalid_argument("the instruction set " + active_isa() + " has no bfloat16 here");
  }
  static const DenseGemm* const tiles = amx_bfloat16();
  return tiles ? *tiles : *active().bfloat16;
}

}  // namespace cover_fast::cpu
