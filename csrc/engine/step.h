// The decoder, one step at a time, from the previous tokens to the output layer's input. All its
// memory is taken at construction.
//
// Hypotheses that continue the same parent differ only in their last token. So attention and the
// recurrent products, which do not see that token, are taken once for each parent: a stem.
#pragma once

#include "engine/encoder.h"

namespace cover_fast::cpu::engine {

// The rows of one sentence's live hypotheses, and their stems.
struct Group {
  int64_t sentence, first, count, first_stem, stems;
};

// What a step is to do. Finished sentences have no rows, and at the first step each has one.
struct Plan {
  std::vector<Group> groups;
  Ids tokens, stems;  // [rows]
  Ids parents;        // [stems]: rows of the step before; at the first step, sentences

  Plan(int64_t sentences, int64_t max_rows);

  int64_t rows() const { return tokens.size(); }
  void clear();
  // A sentence's rows are added one after the other.
  void add(int64_t sentence, int32_t token, int32_t parent);
};

class Decoder {
 public:
  Decoder(const Model& model, const Encoded& encoded, int64_t max_rows);

  // The features, a row for each of the plan's.
  const Inputs& step(const Plan& plan);
  // From the last step, over the stem's own source.
  const float* attention(int64_t stem) const { return weights_[stem]; }

 private:
  struct Layer {
    Inputs previous_h, h;  // by stem, and by row
    Table<float> previous_c, c;
  };

  void attend(const Plan& plan);

  const Model& model_;
  const Encoded& encoded_;
  std::vector<Layer> layers_;
  Inputs embedded_, features_;
  Table<float> sums_, scratch_;                 // by row
  Table<float> stem_sums_, queries_, weights_;  // by stem
};

}  // namespace cover_fast::cpu::engine
