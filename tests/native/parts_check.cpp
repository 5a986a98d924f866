// Small parts of the engine, each alone. Exits with 0 if all is as expected.
#include <cassert>
#include <cmath>
#include <stdexcept>

#include "engine/beam.h"
#include "engine/weights.h"

using namespace cover_fast::cpu::engine;
using cover_fast::cpu::Floats;

static void check_the_beams_books() {
  constexpr int32_t kEnd = 3;
  Beam beam(3, 2, 1);
  const auto advance = [&](std::vector<Choice> choices, Floats attention) {
    beam.advance(choices, [&](int64_t i) { return &attention[i]; });
  };
  const auto &live = beam.live(), &ended = beam.ended();

  advance({{-2, 0, 5, false}, {-1, 0, 4, false}}, {10});  // fewer choices than places
  assert(live.size() == 2 && live[0].token == 4 && live[1].token == 5);
  advance({{-9, 0, 6, false}, {-3, 1, kEnd, true}, {-4, 1, 7, false}, {-5, 0, 8, false}}, {20, 21});
  assert(live.size() == 2 && live[0].parent == 1 && live[1].parent == 0);
  advance({{-6, 1, 9, true}, {-7, 0, kEnd, true}, {-8, 0, 9, true}}, {30, 31});
  assert(live.empty() && ended.size() == 3);  // the first to end has kept its place

  assert(beam.tokens(ended[0]) == Ids({5, kEnd}) && ended[0].total == -3);
  assert(beam.tokens(ended[1]) == Ids({4, 8, 9}));
  assert(beam.attention(ended[1]) == Floats({10, 20, 31}));
  assert(beam.attention(ended[2]) == Floats({10, 21, 30}));
}

static void check_that_dead_branches_are_freed() {
  Beam beam(2, 2, 0);
  for (int step = 1; step <= 100; ++step) {
    std::vector<Choice> choices{{-1, 0, 4, false}, {-2, 0, 5, false}};
    beam.advance(choices, [](int64_t) { return nullptr; });
    assert(beam.nodes_in_use() == step + 1);
  }
}

static void check_every_float16() {
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    const auto half = std::make_shared<uint16_t>(bits);
    const Weights weights([&](const std::string&) {
      return Stored{"F16", {half, reinterpret_cast<const char*>(half.get())}, 2};
    });
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    try {
      assert(weights.vector("x", 1)[0] == (bits >> 15 ? -size : size) && exponent < 31);
    } catch (const std::invalid_argument&) {
      assert(exponent == 31);
    }
  }
}

int main() {
  check_the_beams_books();
  check_that_dead_branches_are_freed();
  check_every_float16();
}
