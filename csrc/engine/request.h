// What a search is asked, and what it answers. cover_fast/decoding/options.py defines each rule.
#pragma once

#include <optional>
#include <utility>

#include "engine/array.h"
#include "layers/sequences.h"

namespace cover_fast::cpu::engine {

struct Request {
  Ids source, prefix, required;
  std::vector<std::pair<int32_t, int32_t>> brackets;
  int64_t limit;
  uint64_t stream;
  Ids ordered;
  bool closed;
};

struct Sampling {
  double temperature;
  int64_t top_k;
  double top_p;
};

// When a search stops; cover_fast/store/settings.py defines these.
enum class Ending { kAll, kTop, kTopOnce, kTopAndBeam };

// What all the sentences of a call share.
struct Options {
  int64_t beam_size = 1;
  int64_t n_best = 1;
  int64_t min_length = 0;
  int64_t no_repeat_ngram_size = 0;
  int64_t length_offset = 0;
  double length_penalty = 1;
  double coverage_penalty = 0;
  std::optional<double> beam_margin;

  // Calls visit(name, field) for each field above. The bindings copy them by these names.
  template <class Visit>
  void each_number(const Visit& visit) {
    visit("beam_size", beam_size);
    visit("n_best", n_best);
    visit("min_length", min_length);
    visit("no_repeat_ngram_size", no_repeat_ngram_size);
    visit("length_offset", length_offset);
    visit("length_penalty", length_penalty);
    visit("coverage_penalty", coverage_penalty);
    visit("beam_margin", beam_margin);
  }

  Ending ending = Ending::kAll;
  std::optional<Sampling> sampling;
  bool return_attention = false;
  // Takes the softmax over the whole vocabulary, even with a shortlist.
  bool scoring = false;
  std::vector<uint8_t> banned;  // a flag for each token
};

struct Hypothesis {
  Ids tokens;  // without the end token
  double log_prob, score;
  bool finished;
  std::vector<float> attention;  // [tokens + finished, source length], or empty
};

}  // namespace cover_fast::cpu::engine
