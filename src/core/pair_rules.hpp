// The shape rules of the metrics that compare two whole tensors: regression, token sequences and images.
#pragma once

#include "core/kind.hpp"
#include "core/tensor.hpp"

namespace sw {

inline constexpr std::int64_t ssim_window = 11;
inline constexpr int ms_ssim_scales = 5;

/// Unless they are tokens, tensors that pass have the same elements in the same order.
Checked<void> check_pair(Kind kind, const Tensor& pred, const Tensor& target);

/// The columns that r2 scores one by one: D for [N, D], and otherwise 1.
std::int64_t output_count(const Tensor& pred, const Tensor& target);

}  // namespace sw
