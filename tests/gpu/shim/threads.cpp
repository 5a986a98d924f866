// Runs a block's threads as user-space threads, each with a stack of its own.
//
// A thread runs until it must wait, and a warp as far as it can before the next one starts. That is
// as far from lockstep as CUDA allows, so a missing barrier gives a wrong result every time. The
// order of the warps alternates from block to block. A barrier or a shuffle that only some of its
// threads reach is an error.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <mutex>

namespace shim {
namespace {

constexpr unsigned kLanes = 32, kMaxThreads = 256;

enum class State { kAtShuffle, kAtBarrier, kDone };

struct Thread {
  State state;
  ucontext_t context;
  uint64_t offered, shown;
  char stack[16 << 10];
};

std::array<Thread, kMaxThreads> threads;
ucontext_t scheduler;
const std::function<void()>* body;
long launches = 0;

void yield(State state) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  swapcontext(&self.context, &scheduler);
}

void start_threads() {
  for (Thread& thread : threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    makecontext(
        &thread.context,
        [] {
          for (;; yield(State::kDone)) (*body)();
        },
        0);
  }
}

unsigned count(unsigned first, unsigned size, State state) {
  const auto begin = threads.begin() + first;
  return std::count_if(begin, begin + size, [&](const Thread& t) { return t.state == state; });
}

// Until all of it is at the block's barrier, or done.
bool run_warp(unsigned first) {
  for (;;) {
    for (threadIdx.x = first; threadIdx.x < first + kLanes; ++threadIdx.x) {
      swapcontext(&scheduler, &threads[threadIdx.x].context);
    }
    const unsigned shuffling = count(first, kLanes, State::kAtShuffle);
    if (shuffling < kLanes) return shuffling == 0;
    for (unsigned i = first; i < first + kLanes; ++i) threads[i].shown = threads[i].offered;
  }
}

const char* run_block(unsigned size, bool backwards) {
  for (;;) {
    for (unsigned first = 0; first < size; first += kLanes) {
      if (!run_warp(backwards ? size - kLanes - first : first)) return "a shuffle lacks some lanes";
    }
    const unsigned waiting = count(0, size, State::kAtBarrier);
    if (waiting < size) return waiting ? "a barrier lacks some threads" : nullptr;
  }
}

}  // namespace

const char* run_grid(unsigned blocks, unsigned size, const std::function<void()>& kernel) {
  if (size > kMaxThreads || size % kLanes) return "invalid configuration argument";
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  ++launches;
  start_threads();
  body = &kernel;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    if (const char* error = run_block(size, blockIdx.x % 2)) return error;
  }
  return nullptr;
}

extern "C" [[gnu::visibility("default")]] long launch_count() { return launches; }

void wait_for_block() { yield(State::kAtBarrier); }

uint64_t exchange(uint64_t value, int gap) {
  threads[threadIdx.x].offered = value;
  yield(State::kAtShuffle);
  return threads[threadIdx.x ^ gap].shown;
}

}  // namespace shim
