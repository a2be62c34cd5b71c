// The simulated card's machine without LibTorch. It has a card of each generation, and their memory
// is the host's, so that AddressSanitizer guards it.
#pragma once

#include "../../card/card.h"

namespace card {

inline constexpr int kCapabilities[] = {52, 75, 86, 90};

}  // namespace card
