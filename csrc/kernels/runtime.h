// What the kernels need from their host: threads and scratch memory.
#pragma once

#include <cstdint>

#include "kernels/scratch.h"

namespace cover_fast::cpu {

int64_t thread_count();

void run_parallel(int64_t count, int64_t grain, void (*run)(int64_t, int64_t, const void*),
                  const void* body);

// Calls body(begin, end) on disjoint ranges that cover 0..count. `cost` is a rough count of the
// floats that one item touches: work too small to repay waking a thread stays on the caller's.
template <class Body>
void parallel_for(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kWorthAThread = 1 << 14;
  const auto run = [](int64_t begin, int64_t end, const void* erased) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_parallel(count, 1 + kWorthAThread / (cost + 1), run, &body);
}

}  // namespace cover_fast::cpu
