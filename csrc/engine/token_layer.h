// An embedding followed by a linear layer. The result depends on the token alone, so it is kept in
// a table for the tokens that keep coming. A step whose tokens are all there reads no weights.
//
// The table fills as the engine runs, which costs nothing at loading and needs no word counts. It
// holds the very bits that the product gives, so it never changes a result.
#pragma once

#include <atomic>

#include "engine/embeddings.h"

namespace cover_fast::cpu::engine {

class TokenLayer {
 public:
  static constexpr int64_t kTableBytes = 64 << 20;

  TokenLayer(const Gemm& gemm, const Affine& embeddings, const Affine& layer);

  // One thread's way to the results for some tokens.
  class Lookup {
   public:
    explicit Lookup(const TokenLayer& layer);

    // Returns the product that gives what the table lacks. Take it, and then call `finish`.
    Product start(const Ids& tokens);
    void finish();

    const float* operator[](int64_t i) const { return results_[i]; }

   private:
    const TokenLayer& layer_;
    Ids missing_;
    Inputs inputs_;
    Table<float> gemm_;
    std::vector<const float*> results_;
  };

 private:
  // Any thread may call these at any time.
  const float* find(int32_t token) const;
  void offer(int32_t token, const float* result) const;

  Embeddings embeddings_;
  Linear layer_;
  int64_t capacity_;
  Table<float> table_;
  mutable std::vector<std::atomic<int32_t>> states_;  // by token
  mutable std::atomic<int64_t> used_{0};
};

}  // namespace cover_fast::cpu::engine
