// What a search is asked, and what it answers. cover_fast/decoding/options.py defines each rule.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "engine/array.h"

namespace cover_fast::cpu::engine {

struct Request {
  Ids source, prefix, required;
  std::vector<std::pair<int32_t, int32_t>> brackets;
  int64_t limit;
  uint64_t stream;
};

struct Sampling {
  double temperature;
  int64_t top_k;
  double top_p;
};

// When a search stops; cover_fast/settings.py defines these.
enum class Ending { kAll, kTop, kTopOnce, kTopAndBeam };

// What all the sentences of a call share.
struct Options {
  int64_t beam_size = 1, n_best = 1, min_length = 0, no_repeat_ngram_size = 0, length_offset = 0;
  double length_penalty = 1, coverage_penalty = 0;
  Ending ending = Ending::kAll;
  std::optional<double> beam_margin;
  std::optional<Sampling> sampling;
  bool return_attention = false;
  // Forces the end token after the prefix, and takes the softmax over the whole vocabulary.
  bool scoring = false;
  std::vector<uint8_t> banned;  // a flag for each token
};

struct Hypothesis {
  Ids tokens;  // without the end token
  double log_prob, score;
  bool finished;
  std::vector<float> attention;  // [tokens + finished, source length], or empty
};

// Called now and then during long work. It may throw to stop that.
using Poll = std::function<void()>;

}  // namespace cover_fast::cpu::engine
