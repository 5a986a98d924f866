// A beam's bookkeeping, on choices that are made up. Exits with 0 if all is as expected.
#include <cassert>

#include "engine/beam.h"

using namespace cover_fast::cpu::engine;
using Tokens = std::vector<int32_t>;
using Floats = std::vector<float>;

int main() {
  constexpr int32_t kEnd = 3;
  Beam beam(3, 3, kEnd, 1);
  const auto advance = [&](std::vector<Choice> choices, Floats attention) {
    beam.advance(choices, [&](int64_t i) { return &attention[i]; });
  };

  advance({{-2, 0, 5}, {-1, 0, 4}}, {10});  // fewer choices than places
  assert(beam.size() == 2 && beam[0].token == 4 && beam[1].token == 5);
  advance({{-9, 0, 6}, {-3, 1, kEnd}, {-4, 1, 7}, {-5, 0, 8}}, {20, 21});
  assert(beam.size() == 2 && beam[0].parent == 1 && beam[1].parent == 0);
  advance({{-6, 1, 9}, {-7, 0, kEnd}, {-8, 0, 9}}, {30, 31});  // the end token has kept a place
  assert(beam.size() == 0);

  const auto found = beam.results();
  assert(found.size() == 3);
  assert(found[0].tokens == Tokens({5}) && found[0].finished && found[0].log_prob == -3);
  assert(found[1].tokens == Tokens({4, 8, 9}) && !found[1].finished);
  assert(found[1].attention == Floats({10, 20, 31}));
  assert(found[2].tokens == Tokens({5, 7}) && found[2].attention == Floats({10, 21, 30}));
}
