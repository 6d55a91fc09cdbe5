// The metrics that are a mean over rows: accuracy, top_k_accuracy, cross_entropy and perplexity.
#pragma once

#include "metrics/accumulator.hpp"

namespace sw {

std::unique_ptr<Accumulator> make_row_mean(const MetricSpec& metric);

}  // namespace sw
