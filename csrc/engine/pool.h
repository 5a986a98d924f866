// The engine's threads, which stand behind `parallel_for` in this module.
//
// Workers last as long as the process. After a task they spin for a moment, so that the next one
// starts within a fraction of a microsecond, and then they sleep. A forked child starts its own.
#pragma once

#include <atomic>
#include <vector>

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

// Work that is cut into a share for each thread, and each share into pieces. Cores run at unequal
// speeds, so a thread that has finished its own share helps with what is left of the next one.
class Shares {
 public:
  Shares(int64_t count, int64_t pieces) : pieces_(pieces), taken_(count) {}

  // Calls body(share, piece) for the pieces that fall to this thread.
  template <class Body>
  void work(int64_t own, const Body& body) {
    for (const int64_t share : {own, int64_t((own + 1) % taken_.size())}) {
      for (int64_t piece; (piece = taken_[share].count++) < pieces_;) body(share, piece);
    }
  }

 private:
  struct alignas(128) Counter {
    std::atomic<int64_t> count{0};
  };
  const int64_t pieces_;
  std::vector<Counter> taken_;
};

}  // namespace cover_fast::cpu::engine
