// The shape rules of classification: binary, multiclass or multilabel, and along which axis.
#pragma once

#include "core/read_plan.hpp"

namespace sw {

/// Sets the form and the class axis of `pass`. Both tensors have at least one axis.
Checked<void> plan_classes(const MetricSpec& metric, const Tensor& scores, const Tensor& target, Pass& pass);

}  // namespace sw
