// cover_fast._cpu. Importing it registers the ops; what is not a tensor op is bound here. No tensor
// may pass through pybind11, whose casters for them lie outside torch's stable ABI.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cfenv>

#include "kernels/isa.h"
#include "kernels/runtime.h"

namespace {

// Gives every thread of torch's pool the caller's floating-point settings, such as whether denormal
// numbers are flushed to zero.
void share_float_settings() {
  std::fenv_t settings;
  std::fegetenv(&settings);
  const auto adopt = [](int64_t, int64_t, const void* shared) {
    std::fesetenv(static_cast<const std::fenv_t*>(shared));
  };
  cover_fast::cpu::run_parallel(cover_fast::cpu::thread_count(), 1, adopt, &settings);
}

}  // namespace

PYBIND11_MODULE(_cpu, m) {
  m.def("supported_isas", &cover_fast::cpu::supported_isas);
  m.def("active_isa", &cover_fast::cpu::active_isa);
  m.def("select_isa", &cover_fast::cpu::select_isa);
  m.def("has_bfloat16", [] { return cover_fast::cpu::active().bfloat16 != nullptr; });
  m.def("saved_per_unit", [](int64_t cell) {
    const cover_fast::cpu::CellTable& table = cover_fast::cpu::kernels().recurrent;
    if (cell < 0 || cell >= table.count) throw pybind11::index_error("there is no such cell");
    return table.cells[cell].shape.saved;
  });
  m.def("share_float_settings", &share_float_settings);
}
