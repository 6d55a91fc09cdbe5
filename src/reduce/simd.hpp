// The row summary on the CPU's vector units, chosen at run time.
#pragma once

#include "reduce/summary.hpp"

namespace sw {

/// The scores are f32, f16 or bf16, and their class axis is contiguous.
void summarise_dense_rows(const RowJob& job);

}  // namespace sw
