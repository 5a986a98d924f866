#include "engine/ceilings.h"

#include "engine/pool.h"

namespace cover_fast::cpu::engine {
namespace {

constexpr int64_t kWorthEveryThread = 1 << 30, kLineWords = 16, kPageWords = 1024;

// One load brings a whole cache line, and the fetches carry on where a page ends.
void read_lines(const Word* begin, const Word* end) {
  for (const Word* line = begin; line < end; line += kLineWords) {
    __builtin_prefetch(line + kPageWords);
    [[maybe_unused]] const Word first = *static_cast<const volatile Word*>(line);
  }
}

}  // namespace

int64_t multiply_in_registers(const Gemm& gemm, int64_t threads, int64_t rounds) {
  const Threads pool(threads);
  std::atomic<int64_t> made{0};
  for_each(threads, kWorthEveryThread, [&](int64_t) { made += gemm.peak(rounds); });
  return made;
}

void read_repeatedly(const Word* words, int64_t count, int64_t threads, int64_t repeats) {
  const Threads pool(threads);
  for_each(threads, kWorthEveryThread, [&](int64_t share) {
    for (int64_t i = 0; i < repeats; ++i) {
      read_lines(words + count * share / threads, words + count * (share + 1) / threads);
    }
  });
}

}  // namespace cover_fast::cpu::engine
