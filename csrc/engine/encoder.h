// From source ids to all that the decoder needs of them.
#pragma once

#include "engine/model.h"

namespace cover_fast::cpu::engine {

// Rows are positions, sentence after sentence, without padding.
struct Encoded {
  std::vector<int64_t> starts;  // [sentences + 1]
  // The context only ever meets `from_memory`, and is a weighted mean of the memory. So the memory
  // goes through that layer once, and attention averages the results. Without attention there is
  // one row a sentence.
  Table<float> values;
  Table<float> keys, exps;
  Array<float> magnitudes;
  Table<float> h, c;  // [sentences, decoder layers * hidden]

  int64_t length(int64_t sentence) const { return starts[sentence + 1] - starts[sentence]; }
};

// `poll` is called now and then, and may throw to stop the work.
using Poll = std::function<void()>;

// No source is empty.
Encoded encode(const Model& model, const std::vector<Ids>& sources, const Poll& poll);

}  // namespace cover_fast::cpu::engine
