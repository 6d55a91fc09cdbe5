#include "metrics/accumulator.hpp"

#include "metrics/class_counts.hpp"
#include "metrics/row_means.hpp"

namespace sw {

std::unique_ptr<Accumulator> make_accumulator(const MetricSpec& metric) {
  if (counts_classes(metric.kind)) return make_class_counts(metric);
  return make_row_mean(metric);
}

}  // namespace sw
