// The shape rules: which tensors of a batch a metric reads, and along which axis.
// The client and the sidecar both apply them, so the client summarises exactly what the sidecar will ask for.
#pragma once

#include "core/metric_spec.hpp"
#include "core/tensor.hpp"

namespace sw {

/// What the scores and the target of a pass are.
enum class Form : std::uint8_t {
  multiclass,  // a row of scores for each class index
  soft,        // a row of scores for each row of class weights
  multilabel,  // a score or a prediction for each 0 or 1, with the labels along the class axis
  binary,      // the same without a class axis
  predicted,   // a class index for each class index
  whole,       // no classes: the metric reads the tensors as they are
};

/// One reading of scores against targets. Metrics with equal passes share the work.
struct Pass {
  static constexpr int no_class_axis = -1;

  std::size_t scores = 0;  // indices into the batch's tensors
  std::size_t target = 0;  // the same as `scores` for a metric of one tensor
  Role role = Role::logits;
  int class_axis = no_class_axis;
  bool shift = false;
  Form form = Form::multiclass;

  bool operator==(const Pass&) const = default;
  [[nodiscard]] bool multiclass() const { return form == Form::multiclass; }

  /// True if the target has the class axis too.
  [[nodiscard]] bool paired() const { return form == Form::soft || form == Form::multilabel; }
};

/// True if row summaries are all that the metric needs of the scores. Otherwise it needs a copy of them.
inline bool is_summarised(const MetricSpec& metric, const Pass& pass) {
  return pass.multiclass() && family_of(metric.kind) != Family::ranking;
}

/// The scores or predictions that the metric takes from these tensors, if there are any.
std::optional<std::pair<Role, std::size_t>> find_scores(const MetricSpec& metric, std::span<const Tensor> tensors);

/// No pass if the batch holds nothing for this metric. It looks only at descriptions, never at elements.
Checked<std::optional<Pass>> plan_read(const MetricSpec& metric, std::span<const Tensor> tensors);

/// Where the rows of a pass are.
struct RowLayout {
  std::int64_t count = 0;
  Shape shape;                    // of the targets that are read, less any class axis
  Walk scores;                    // to each row's first score
  Walk targets;                   // from `first_target`
  std::int64_t first_target = 0;  // in elements
  std::int64_t classes = 1;
  std::int64_t class_stride = 0;
  std::int64_t target_class_stride = 0;
};

/// `pass` is multiclass.
std::int64_t row_count(const Pass& pass, const Tensor& target);

/// `pass` is of any form but `whole`.
RowLayout lay_out_rows(const Pass& pass, const Tensor& scores, const Tensor& target);

}  // namespace sw
