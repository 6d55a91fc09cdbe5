// The metrics that come from three counts for each class: precision, recall and f1.
#pragma once

#include "metrics/accumulator.hpp"

namespace sw {

std::unique_ptr<Accumulator> make_class_counts(const MetricSpec& metric);

}  // namespace sw
