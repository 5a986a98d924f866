#pragma once

#include <pybind11/pybind11.h>

namespace cover_fast::cpu::engine {

void bind(pybind11::module_& module);

}  // namespace cover_fast::cpu::engine
