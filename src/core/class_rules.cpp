#include "core/class_rules.hpp"

#include "core/mismatch.hpp"

namespace sw {
namespace {

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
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

tl::unexpected<Cause> fail_ambiguous_axis(const Tensor& scores, const Tensor& target) {
  return fail(
      Code::invalid_operation,
      fmt::format("the classes of {} {} could be on axis 1 or on axis {}, given {} {}; set class_dim", scores.name,
                  to_text(scores.shape), scores.shape.size() - 1, target.name, to_text(target.shape)),
      {{"tensor", scores.name}, {"parameter", "class_dim"}});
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
    return fail_ambiguous_axis(scores, target);
  }
  return agreeing(1) > agreeing(last) ? 1 : last;
}

/// How a batch is read: its form, and its class axis if it has one.
struct Arrangement {
  Form form;
  int axis = Pass::no_class_axis;
};

/// Labels or soft targets: the target has a class axis too, so the shapes cannot tell which it is.
Checked<Arrangement> arrange_paired(Form form, const MetricSpec& metric, const Tensor& scores, const Tensor& target) {
  if (auto fits = check_matches(target, scores.shape, scores); !fits) return pass_on(fits);
  if (scores.shape.size() < 2) return fail_axes(scores, 2, "[N, labels]");
  if (!metric.class_dim && scores.shape.size() > 2) return fail_ambiguous_axis(scores, target);
  return stated_class_axis(metric.class_dim.value_or(1), scores).map([&](int axis) { return Arrangement{form, axis}; });
}

Checked<Arrangement> arrange_equal_shapes(const MetricSpec& metric, const Tensor& scores, const Tensor& target) {
  if (metric.class_dim) {
    const auto axis = stated_class_axis(*metric.class_dim, scores);
    if (!axis) return pass_on(axis);
    if (scores.shape[*axis] == 1) return Arrangement{Form::binary};
  } else if (scores.shape[1] == 1 || scores.shape.back() == 1) {
    return Arrangement{Form::binary};
  }
  if (metric.task == Task::multiclass) return arrange_paired(Form::soft, metric, scores, target);
  return fail(Code::invalid_operation,
              fmt::format("{} and {} both have shape {}; set \"task\" to binary, multilabel, or multiclass for soft "
                          "targets, or give class indices as the target",
                          scores.name, target.name, to_text(scores.shape)),
              {{"tensor", scores.name}, {"parameter", "task"}});
}

Checked<Arrangement> find_arrangement(const MetricSpec& metric, Role role, const Tensor& scores, const Tensor& target) {
  if (metric.task == Task::multilabel) return arrange_paired(Form::multilabel, metric, scores, target);
  const bool binary = metric.task == Task::binary;
  if (role == Role::pred || binary || (scores.shape.size() == 1 && !metric.class_dim)) {
    if (!one_score_a_row(scores, target)) return pass_on(check_matches(target, scores.shape, scores));
    return Arrangement{role == Role::pred && !binary ? Form::predicted : Form::binary};
  }
  if (scores.shape == target.shape) return arrange_equal_shapes(metric, scores, target);

  const auto axis =
      metric.class_dim ? stated_class_axis(*metric.class_dim, scores) : likeliest_class_axis(scores, target);
  if (!axis) return pass_on(axis);
  if (scores.shape[*axis] == 1 && one_score_a_row(scores, target)) return Arrangement{Form::binary};
  if (auto fits = check_matches(target, without_axis(scores.shape, *axis), scores); !fits) return pass_on(fits);
  return Arrangement{Form::multiclass, *axis};
}

Checked<void> check_class_count(const MetricSpec& metric, const Tensor& scores, int axis) {
  const std::int64_t classes = scores.shape[axis];
  const std::int64_t allowed =
      metric.num_classes.value_or(std::clamp<std::int64_t>(classes, 1, most_classes(metric.kind)));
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
  if ((pass.multiclass() || pass.form == Form::predicted) && is_float(target.dtype)) {
    return fail_dtype(target, Dtype::i64, indices);
  }
  if (pass.class_axis == Pass::no_class_axis) return {};
  // The summary is made where the scores are. Host targets can be brought to a GPU, but nothing can be brought back.
  if (is_summarised(metric, pass) && target.gpu != Tensor::host && target.gpu != scores.gpu) {
    return fail_device(target, scores);
  }
  return check_class_count(metric, scores, pass.class_axis);
}

}  // namespace

Checked<void> plan_classes(const MetricSpec& metric, const Tensor& scores, const Tensor& target, Pass& pass) {
  const auto found = find_arrangement(metric, pass.role, scores, target);
  if (!found) return pass_on(found);
  pass.form = found->form;
  pass.class_axis = found->axis;
  return check_inputs(metric, pass, scores, target);
}

}  // namespace sw
