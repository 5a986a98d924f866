// The engine's threads, which stand behind `parallel_for` in this module.
//
// Workers last as long as the process. After a task they spin for a moment, so that the next one
// starts within a fraction of a microsecond, and then they sleep. A forked child starts its own.
#pragma once

#include "kernels/runtime.h"

namespace cover_fast::cpu::engine {

class Pool;

// While this lives, `parallel_for` on this thread uses up to `count` threads, this one included.
// Without one, and inside another `parallel_for`, it runs serially.
class Threads {
 public:
  explicit Threads(int64_t count);
  Threads(const Threads&) = delete;
  ~Threads();

  int64_t count;

 private:
  friend void cpu::run_parallel(int64_t, int64_t, void (*)(int64_t, int64_t, const void*),
                                const void*);
  Threads* outer_;
  Pool* pool_ = nullptr;  // borrowed at the first need
};

// Calls body(i) for each i below `count`, on several threads if there is enough to do.
template <class Body>
void for_each(int64_t count, int64_t cost, const Body& body) {
  parallel_for(count, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace cover_fast::cpu::engine
