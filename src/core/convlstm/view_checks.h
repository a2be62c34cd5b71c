// Holds a host's views against a plan. Backends index raw memory and check nothing themselves.
#pragma once

#include "core/convlstm/sequence.h"

namespace torchmem::convlstm {

// All of these throw InputError.
void check_lengths(const LayerShape& shape);

// They take what run_forward() and run_backward() take.
void check_forward(const Plan& plan, const InputViews& inputs, const OutputViews& outputs,
                   const View& kept);
void check_backward(const Plan& plan, const InputViews& inputs, const View& y, const View& kept,
                    const OutputViews& upstream, const InputViews& gradients);

}  // namespace torchmem::convlstm
