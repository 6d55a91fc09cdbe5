// What the read stage hands to the stages after it.
#pragma once

#include "metrics/accumulator.hpp"

namespace sw {

/// One metric's share of a batch.
struct Reading {
  std::size_t metric = 0;  // an index into the run's metrics
  MetricInput input;
};

}  // namespace sw
