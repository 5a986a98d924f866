#include "cpu/isa.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>

namespace cover_fast::cpu {
namespace {

struct Isa {
  std::string name;
  const Kernels* kernels;
};

const std::vector<Isa>& supported() {
  static const std::vector<Isa> isas = [] {
    std::vector<Isa> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl")) {
        found.push_back({"avx512", &avx512::kKernels});
      }
      found.push_back({"avx2", &avx2::kKernels});
    }
#endif
    found.push_back({"portable", &portable::kKernels});
    return found;
  }();
  return isas;
}

std::atomic<const Isa*> selected{nullptr};

const Isa& active() {
  if (!selected) {
    const char* forced = std::getenv("COVER_FAST_CPU_ISA");
    select_isa(forced && *forced ? forced : supported().front().name);
  }
  return *selected;
}

}  // namespace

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

}  // namespace cover_fast::cpu
