// The output layer's product, log-sum-exp and top-k in one pass. Logits exist only as a strip a few
// panels wide, which is summed up while it is still in cache and then overwritten by the next.
//
// Strips are cut at the same columns for any number of threads, and their sums are added as
// integers. So a result has the same bits however the strips were shared out.
#pragma once

#include "engine/candidates.h"
#include "engine/top_tokens.h"

namespace cover_fast::cpu::engine {

constexpr int64_t kStripSize = 4 * kWidestPanel;

// Calls body(layer, its first column, strip) for the strips of a sentence's shared or own tokens.
template <class Body>
void for_each_strip(const Candidates& candidates, const TokenColumns& part, const Body& body) {
  const int64_t size = part.tokens.size(), shared = candidates.shared->tokens.size();
  const int64_t offset = &part == candidates.shared ? 0 : round_up(shared, kWidestVector);
  for (int64_t first = 0; first < size; first += kStripSize) {
    body(part.layer, first,
         Strip{&part.tokens[first], offset + first, std::min(kStripSize, size - first)});
  }
}

class Output {
 public:
  // `member` is the model's place in its ensemble.
  Output(const DecodingKernels& kernels, int64_t member) : kernels_(kernels), member_(member) {}

  // Answers each row of the plan.
  void best_tokens(const Plan& plan, const Inputs& features, Answer* answers);

  // Keeps all the logits instead, by `Strip::column`, for an ensemble.
  void all_logits(const Plan& plan, const Inputs& features);
  const float* logits(int64_t row) const { return logits_[row]; }

  // Not finite if the logits were not.
  float log_sum_exp(int64_t row) const;

 private:
  struct Task {
    const Linear* layer;
    int64_t first_column;
    Strip strip;
    int64_t first_row, rows;
  };
  // What one thread has seen of one row.
  struct Seen {
    std::vector<LogSumExp> sums;
    TopTokens top;
  };
  struct alignas(128) Part {
    Table<float> logits{kStripSize};
    std::vector<Seen> rows;
  };

  void run(const Plan& plan, const Inputs& features, bool keep_logits);
  void divide(const Plan& plan);

  const DecodingKernels& kernels_;
  const int64_t member_;
  std::vector<Task> tasks_;
  std::vector<Part> parts_;
  Table<float> logits_;
};

}  // namespace cover_fast::cpu::engine
