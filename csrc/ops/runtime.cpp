// The kernels run on torch's thread pool, so that there is no second one.
#include "kernels/runtime.h"

#include <torch/csrc/stable/ops.h>

namespace cover_fast::cpu {

int64_t thread_count() { return torch::stable::get_num_threads(); }

void run_parallel(int64_t count, int64_t grain, void (*run)(int64_t, int64_t, const void*),
                  const void* body) {
  torch::stable::parallel_for(0, count, grain,
                              [=](int64_t begin, int64_t end) { run(begin, end, body); });
}

}  // namespace cover_fast::cpu
