// cover_fast._cpu. Importing it registers the ops; what is not a tensor op is bound here. No tensor
// may pass through pybind11, whose casters for them lie outside torch's stable ABI.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "engine/bindings.h"
#include "kernels/isa.h"

PYBIND11_MODULE(_cpu, m) {
  m.def("supported_isas", &cover_fast::cpu::supported_isas);
  m.def("active_isa", &cover_fast::cpu::active_isa);
  m.def("select_isa", &cover_fast::cpu::select_isa);
  cover_fast::cpu::engine::bind(m);
}
