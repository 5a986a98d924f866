// The decoder of Bahdanau et al. (2015): cover_fast/model/decoder.py, rearranged to do less.
//
// The first cell and the readout both take the context and the embedding, so their weights for each
// are stacked, and give the "joint" sums. The embedding's come from a table. The context is a
// weighted mean of the memory, so the memory meets its weights once a sentence, and attention
// averages the results. Attention and the recurrent products are taken once for each parent.
#pragma once

#include "engine/decoder.h"

namespace cover_fast::cpu::engine {

std::unique_ptr<DecoderWeights> bahdanau_weights(const Config& config, const Weights& weights,
                                                 const Affine& embeddings, Arithmetic arithmetic);

}  // namespace cover_fast::cpu::engine
