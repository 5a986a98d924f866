// The output layer's weights for the tokens among which a sentence chooses.
//
// With a shortlist, its frequent tokens are packed once and serve every sentence in one product.
// Only a sentence's other tokens are packed for it alone.
#pragma once

#include "engine/linear.h"
#include "engine/request.h"

namespace cover_fast::cpu::engine {

struct Shortlist {
  Ids frequent;
  Ids translations;  // [source vocabulary, width], padded with kPad
  int64_t width;
};

// Some tokens, in ascending order, and their rows of the output layer.
struct TokenColumns {
  Ids tokens;
  Linear layer;
};

struct Candidates {
  const TokenColumns* shared;
  TokenColumns own;
};

class OutputWeights {
 public:
  // `shortlist` is null for none.
  OutputWeights(const Gemm& gemm, const Affine& layer, std::shared_ptr<const Shortlist> shortlist);

  // With a shortlist the whole layer is packed only by this, so that it takes no memory until a
  // score is wanted. It must come before `candidates` is asked to score, and from one thread.
  void prepare_to_score();
  Candidates candidates(const Request& request, bool scoring) const;

 private:
  std::shared_ptr<const Shortlist> shortlist_;
  Rows rows_;
  TokenColumns whole_, frequent_;
  std::vector<uint64_t> frequent_bits_;
};

}  // namespace cover_fast::cpu::engine
