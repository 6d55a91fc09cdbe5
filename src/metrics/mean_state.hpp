// The state of a metric that is one mean, or a function of one.
#pragma once

#include "metrics/accumulator_of.hpp"
#include "metrics/mean.hpp"

namespace sw {

struct MeanState {
  Mean mean;  // hits and edits are whole numbers, which a double counts exactly up to 2^53

  void merge(const MetricSpec& /*metric*/, const MeanState& other) { mean.merge(other.mean); }

  static void transfer(auto& io, auto& state) { io(state.mean.sum, state.mean.weight); }
};

}  // namespace sw
