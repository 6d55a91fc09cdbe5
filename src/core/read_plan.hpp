// The shape rules: which tensors of a batch a metric reads, and along which axis.
// The client and the sidecar both apply them, so the client summarises exactly what the sidecar will ask for.
#pragma once

#include "core/metric_spec.hpp"
#include "core/tensor.hpp"

namespace sw {

/// One reading of scores against targets. Metrics with equal passes share the work.
struct Pass {
  static constexpr int no_class_axis = -1;

  std::size_t scores = 0;  // indices into the batch's tensors
  std::size_t target = 0;
  Role role = Role::logits;
  int class_axis = no_class_axis;  // without one, each row is one binary score or one predicted class
  bool shift = false;

  bool operator==(const Pass&) const = default;
  [[nodiscard]] bool multiclass() const { return class_axis != no_class_axis; }
};

/// The scores or predictions that the metric takes from these tensors, if there are any.
std::optional<std::pair<Role, std::size_t>> find_scores(const MetricSpec& metric, std::span<const Tensor> tensors);

/// No pass if the batch holds nothing for this metric. It looks only at descriptions, never at elements.
Checked<std::optional<Pass>> plan_read(const MetricSpec& metric, std::span<const Tensor> tensors);

/// Where the rows of a pass are.
struct RowLayout {
  std::int64_t count = 0;
  Shape shape;                    // of the targets that are read
  Walk scores;                    // to each row's first score
  Walk targets;                   // from `first_target`
  std::int64_t first_target = 0;  // in elements
  std::int64_t classes = 1;
  std::int64_t class_stride = 0;
};

std::int64_t row_count(const Pass& pass, const Tensor& target);
RowLayout lay_out_rows(const Pass& pass, const Tensor& scores, const Tensor& target);

}  // namespace sw
