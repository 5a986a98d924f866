// How fast this machine can multiply and read at all, for the floors of the benchmarks. No product
// of ours runs here, so a slow one cannot lower them.
#pragma once

#include "kernels/products.h"

namespace cover_fast::cpu::engine {

// Each thread repeats the precision's instructions on its registers. Returns the products made.
int64_t multiply_in_registers(const Gemm& gemm, int64_t threads, int64_t rounds);

// Each thread reads its own share of the words so many times.
void read_repeatedly(const Word* words, int64_t count, int64_t threads, int64_t repeats);

}  // namespace cover_fast::cpu::engine
