// The decoder, one step at a time, from the previous tokens to the output layer's input. All its
// memory is taken at construction.
#pragma once

#include "cpu/engine/encoder.h"

namespace cover_fast::cpu::engine {

// The rows of one sentence's live hypotheses.
struct Group {
  int64_t sentence, first, count;
};

// What a step is to do. Finished sentences have no rows, and at the first step each has one.
struct Plan {
  std::vector<Group> groups;
  Ids tokens;   // [rows]
  Ids parents;  // [rows]: rows of the step before; at the first step, sentences

  Plan(int64_t sentences, int64_t most_rows);

  int64_t rows() const { return tokens.size(); }
  void clear();
  // A sentence's rows are added one after the other.
  void add(int64_t sentence, int32_t token, int32_t parent);
};

class Decoder {
 public:
  Decoder(const Model& model, const Encoded& encoded, int64_t most_rows);

  // The features, a row for each of the plan's.
  const Inputs& step(const Plan& plan);
  // [group.count, the source's length], from the last step.
  const float* attention(const Group& group) const { return weights_[group.first]; }

 private:
  struct Layer {
    Inputs previous_h, h;
    Table<float> previous_c, c;
  };

  void attend(const Plan& plan);

  const Model& model_;
  const Encoded& encoded_;
  std::vector<Layer> layers_;
  Inputs embedded_, features_;
  Table<float> sums_, queries_, weights_, scratch_;
};

}  // namespace cover_fast::cpu::engine
