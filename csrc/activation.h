#pragma once

namespace cover_fast {

enum class Activation { kRelu, kTanh, kSigmoid };

}  // namespace cover_fast
