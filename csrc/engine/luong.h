// The decoder of Luong et al. (2015): cover_fast/model/luong.py, rearranged to do less.
//
// The embedding's share of the first cell's gates comes from a table. The recurrent products and
// that of the fed features are taken once for each parent. The context goes only to the readout, so
// the memory meets those weights once a sentence, and attention averages the results.
#pragma once

#include "engine/decoder.h"

namespace cover_fast::cpu::engine {

std::unique_ptr<DecoderWeights> luong_weights(const Config& config, const Weights& weights,
                                              const Affine& embeddings, Arithmetic arithmetic);

}  // namespace cover_fast::cpu::engine
