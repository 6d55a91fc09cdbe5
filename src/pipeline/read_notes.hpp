// The diagnostics that say which way a metric's tensors were read, and why not a faster one.
#pragma once

#include "core/batch.hpp"
#include "core/diagnostics.hpp"

namespace sw {

void tell_path(Diagnostics& diagnostics, const Batch& batch, const MetricSpec& metric, const Pass& pass);

/// For a metric that no batch fed.
void tell_needs(Diagnostics& diagnostics, const MetricSpec& metric);

}  // namespace sw
