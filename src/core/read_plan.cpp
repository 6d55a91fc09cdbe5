#include "core/read_plan.hpp"

#include "core/mismatch.hpp"

namespace sw {
namespace {

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

Checked<void> check_target_shape(const Tensor& target, const Shape& expected, const Tensor& scores,
                                 std::source_location check = std::source_location::current()) {
  if (target.shape == expected) return {};
  return check_shape(target, std::array{ShapeRule{Rule::equal, expected}},
                     fmt::format(" to match {} {}", scores.name, to_text(scores.shape)), check);
}

/// One score a row: the shapes agree but for axes of size 1, such as [N, 1] against [N].
bool one_score_a_row(const Tensor& scores, const Tensor& target) {
  const auto squeezed = [](Shape shape) {
    shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
    return shape;
  };
  return squeezed(scores.shape) == squeezed(target.shape);
}

Checked<int> stated_class_axis(std::int64_t class_dim, const Tensor& scores) {
  const auto axes = std::ssize(scores.shape);
  if (class_dim >= -axes && class_dim < axes) return static_cast<int>((class_dim + axes) % axes);
  return fail(Code::invalid_dimension, fmt::format("class_dim is {}, but {} has {} axes", class_dim, scores.name, axes),
              {{"tensor", scores.name}, {"dim", class_dim}, {"ndim", axes}});
}

/// Scores of the target's own shape, with no `task` to say what they are.
Checked<int> axis_of_equal_shapes(const Tensor& scores, const Tensor& target) {
  if (scores.shape.size() == 1 || scores.shape[1] == 1 || scores.shape.back() == 1) return Pass::no_class_axis;
  return fail(Code::invalid_operation,
              fmt::format("{} and {} both have shape {}; set \"task\":\"binary\" if each element is a binary score, or "
                          "give class indices as the target",
                          scores.name, target.name, to_text(scores.shape)),
              {{"tensor", scores.name}, {"parameter", "task"}});
}

/// Axis 1 or the last, whichever leaves the target's shape. If neither does, the one that makes the better message.
Checked<int> likeliest_class_axis(const Tensor& scores, const Tensor& target) {
  const int last = static_cast<int>(scores.shape.size()) - 1;
  const auto agreeing = [&](int axis) {
    const Shape rest = without_axis(scores.shape, axis);
    std::size_t count = 0;
    for (std::size_t i = 0; i < std::min(rest.size(), target.shape.size()); ++i) count += rest[i] == target.shape[i];
    return count;
  };
  if (last > 1 && without_axis(scores.shape, 1) == target.shape && without_axis(scores.shape, last) == target.shape &&
      scores.shape[1] > 1) {
    return fail(Code::invalid_operation,
                fmt::format("the classes of {} {} could be on axis 1 or on axis {}, given {} {}; set class_dim",
                            scores.name, to_text(scores.shape), last, target.name, to_text(target.shape)),
                {{"tensor", scores.name}, {"parameter", "class_dim"}});
  }
  return agreeing(1) > agreeing(last) ? 1 : last;
}

Checked<int> find_class_axis(const MetricSpec& metric, Role role, const Tensor& scores, const Tensor& target) {
  if (role == Role::pred || metric.binary || (scores.shape.size() == 1 && !metric.class_dim)) {
    if (one_score_a_row(scores, target)) return Pass::no_class_axis;
    return pass_on(check_target_shape(target, scores.shape, scores));
  }
  if (!metric.class_dim && scores.shape == target.shape) return axis_of_equal_shapes(scores, target);

  const auto axis =
      metric.class_dim ? stated_class_axis(*metric.class_dim, scores) : likeliest_class_axis(scores, target);
  if (!axis) return axis;
  if (scores.shape[*axis] == 1 && one_score_a_row(scores, target)) return Pass::no_class_axis;
  if (auto fits = check_target_shape(target, without_axis(scores.shape, *axis), scores); !fits) return pass_on(fits);
  return axis;
}

Checked<void> check_class_count(const MetricSpec& metric, const Tensor& scores, int axis) {
  const std::int64_t classes = scores.shape[axis];
  const std::int64_t allowed = metric.num_classes.value_or(std::clamp<std::int64_t>(classes, 1, limits::classes));
  if (classes == allowed) return {};
  Shape expected = scores.shape;
  expected[axis] = allowed;
  const Rule bound = classes < allowed ? Rule::at_least : Rule::at_most;
  return check_shape(scores, std::array{ShapeRule{metric.num_classes ? Rule::equal : bound, expected}},
                     " for the number of classes");
}

Checked<void> check_inputs(const MetricSpec& metric, const Pass& pass, const Tensor& scores, const Tensor& target) {
  constexpr std::string_view indices = " or another integer type, for class indices";
  if (pass.role == Role::pred && is_float(scores.dtype)) return fail_dtype(scores, Dtype::i64, indices);
  const bool binary = pass.role != Role::pred && !pass.multiclass();
  if (!binary && is_float(target.dtype)) return fail_dtype(target, Dtype::i64, indices);
  if (target.count() > limits::rows_per_batch) {
    return fail(Code::out_of_range,
                fmt::format("{} has {} rows, the limit is {}", target.name, target.count(), limits::rows_per_batch),
                {{"tensor", target.name}, {"needed", target.count()}, {"available", limits::rows_per_batch}});
  }
  if (!pass.multiclass()) return {};
  // The summary is made where the scores are. Host targets can be brought to a GPU, but nothing can be brought back.
  if (target.gpu != Tensor::host && target.gpu != scores.gpu) return fail_device(target, scores);
  return check_class_count(metric, scores, pass.class_axis);
}

}  // namespace

std::optional<std::pair<Role, std::size_t>> find_scores(const MetricSpec& metric, std::span<const Tensor> tensors) {
  constexpr std::array roles{Role::logits, Role::probs, Role::pred};
  // A metric that was pointed at a tensor must not fall back on another head's scores.
  const bool pointed = std::ranges::any_of(roles, [&](Role role) { return metric.pointed(role).has_value(); });
  for (const Role role : roles) {
    if ((pointed && !metric.pointed(role)) || (role == Role::pred && !takes_predictions(metric.kind))) continue;
    const auto found = find_tensor(tensors, metric.input(role));
    if (found && (!tensors[*found].shape.empty() || tensors[*found].unreadable)) return std::pair(role, *found);
  }
  return std::nullopt;
}

Checked<std::optional<Pass>> plan_read(const MetricSpec& metric, std::span<const Tensor> tensors) {
  const auto found = find_scores(metric, tensors);
  if (!found) return std::nullopt;
  const auto [role, scores_at] = *found;
  const Tensor& scores = tensors[scores_at];
  if (scores.unreadable) return tl::unexpected(*scores.unreadable);

  const std::string_view target_name = metric.input(Role::target);
  const auto target_at = find_tensor(tensors, target_name);
  if (!target_at) {
    return fail(Code::missing_input, fmt::format("the batch has {} but no {}", scores.name, target_name),
                {{"tensor", std::string(target_name)}});
  }
  const Tensor& target = tensors[*target_at];
  if (target.unreadable) return tl::unexpected(*target.unreadable);
  if (target.shape.empty()) {
    return fail(Code::invalid_dimension, fmt::format("{} has no axes; the first must be the batch", target.name),
                {{"tensor", target.name}, {"dim", 0}, {"ndim", 0}});
  }

  const auto axis = find_class_axis(metric, role, scores, target);
  if (!axis) return pass_on(axis);
  const Pass pass{scores_at, *target_at, role, *axis, metric.shift};
  if (auto usable = check_inputs(metric, pass, scores, target); !usable) return pass_on(usable);
  return pass;
}

std::int64_t row_count(const Pass& pass, const Tensor& target) {
  const std::int64_t count = target.count();
  return pass.shift && count > 0 ? count - count / target.shape.back() : count;
}

RowLayout lay_out_rows(const Pass& pass, const Tensor& scores, const Tensor& target) {
  RowLayout layout;
  layout.shape = target.shape;
  const Shape target_strides = target.data_strides();
  if (pass.shift && layout.shape.back() > 0) {
    --layout.shape.back();
    layout.first_target = target_strides.back();
  }
  layout.count = row_count(pass, target);

  // Apart from the class axis, the two tensors have the same axes of more than one element, in the same order.
  const Shape score_strides = scores.data_strides();
  std::size_t score_axis = 0;
  for (std::size_t axis = 0; axis < target.shape.size() && layout.count > 0; ++axis) {
    if (target.shape[axis] == 1) continue;
    while (scores.shape[score_axis] == 1 || std::cmp_equal(score_axis, pass.class_axis)) ++score_axis;
    layout.scores.append(layout.shape[axis], score_strides[score_axis++]);
    layout.targets.append(layout.shape[axis], target_strides[axis]);
  }
  if (pass.multiclass()) {
    layout.classes = scores.shape[pass.class_axis];
    layout.class_stride = score_strides[pass.class_axis];
  }
  return layout;
}

}  // namespace sw
