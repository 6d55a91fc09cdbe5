// A metric's state. It is made of counts and sums, so its value does not depend on how rows were cut into batches or
// ranks. A family of metrics is one file, and one case in accumulator.cpp.
#pragma once

#include <memory>
#include <span>

#include "core/metric_spec.hpp"
#include "core/row.hpp"
#include "core/values.hpp"

namespace sw {

/// One batch, read and checked: each target is the metric's `ignore_index` or below `classes`, and so is each argmax.
struct ScoredRows {
  std::span<const Row> rows;
  std::span<const std::int64_t> targets;
  std::int64_t classes = 0;
  bool binary = false;
};

class Accumulator {
 public:
  virtual ~Accumulator() = default;

  virtual void update(const ScoredRows& batch) = 0;

  /// `other` was made from the same spec.
  virtual void merge(const Accumulator& other) = 0;

  [[nodiscard]] virtual Value value() const = 0;
  virtual void clear() = 0;
};

/// `metric.ignore_index` is set. The spec must outlive the accumulator.
std::unique_ptr<Accumulator> make_accumulator(const MetricSpec& metric);

}  // namespace sw
