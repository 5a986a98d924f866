// The two loops over decoder steps: beam search and forced scoring. Neither allocates once it runs.
// Both check their arguments, and throw std::invalid_argument.
#pragma once

#include "engine/beam.h"
#include "engine/encoder.h"

namespace cover_fast::cpu::engine {

struct Request {
  std::vector<Ids> sources;
  std::vector<int64_t> limits;  // the length at which each is cut off
  std::vector<Ids> shortlists;  // the tokens of each, all different; or none at all
  int64_t beam_size, min_length;
  Ids banned;
  bool attention;
};

void check_sources(const Model& model, const std::vector<Ids>& sources);

// All the hypotheses of each sentence, in the order in which they ended.
std::vector<std::vector<Hypothesis>> search(const Model& model, const Request& request,
                                            const Poll& poll);

// log p(target, end token | source), over the whole vocabulary.
std::vector<double> score(const Model& model, const std::vector<Ids>& sources,
                          const std::vector<Ids>& targets, const Poll& poll);

}  // namespace cover_fast::cpu::engine
