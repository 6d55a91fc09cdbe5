#include "pipeline/row_reader.hpp"

#include <cmath>

#include "reduce/jobs.hpp"

namespace sw {
namespace {

Shape target_position(std::int64_t row, const RowLayout& layout, const Pass& pass) {
  Shape position = position_of(row, layout.shape);
  if (pass.shift) ++position.back();
  return position;
}

tl::unexpected<Cause> fail_bounds(const Tensor& tensor, const Shape& position, std::int64_t index, std::int64_t size,
                                  std::source_location check = std::source_location::current()) {
  return fail(Code::index_out_of_bounds,
              fmt::format("{}{} is {}, out of bounds for {} classes", tensor.name, to_text(position), index, size),
              {{"tensor", tensor.name}, {"position", position}, {"index", index}, {"size", size}}, check);
}

Row binary_row(double score, Role role, double threshold, std::int64_t target) {
  if (std::isnan(score)) return {NAN, Row::no_class, Row::no_rank};
  const bool positive = target == 1;
  std::int32_t predicted = 0;
  double nll = 0;
  if (role == Role::probs) {
    predicted = score > threshold ? 1 : 0;
    nll = positive ? -std::log(score) : -std::log1p(-score);
  } else {
    predicted = score > std::log(threshold / (1 - threshold)) ? 1 : 0;
    const double against = positive ? -score : score;
    nll = std::max(against, 0.0) + std::log1p(std::exp(-std::abs(against)));
  }
  return {nll, predicted, predicted == target ? 0 : 1};
}

Row predicted_row(std::int64_t predicted, std::int64_t target) {
  // Out of bounds either way, and the failure is made from the tensor's own value.
  const bool fits = predicted >= 0 && predicted <= INT32_MAX;
  return {NAN, fits ? static_cast<std::int32_t>(predicted) : INT32_MAX, predicted == target ? 0 : 1};
}

/// Also narrows `rows.classes` to the classes seen, where nothing states how many there are.
Checked<void> check_bounds(ScoredRows& rows, const MetricSpec& metric, const Pass& pass, const RowLayout& layout,
                           const Batch& batch) {
  const std::int64_t bound = pass.role == Role::pred ? metric.num_classes.value_or(limits::classes) : rows.classes;
  std::int64_t highest = 0;
  for (std::int64_t i = 0; i < layout.count; ++i) {
    const std::int64_t target = rows.targets[i];
    const std::int64_t predicted = rows.rows[i].argmax;
    if (target == metric.ignore_index) continue;
    if (target < 0 || target >= bound) {
      return fail_bounds(batch.tensors[pass.target], target_position(i, layout, pass), target, bound);
    }
    if (predicted < Row::no_class || predicted >= bound) {
      const Tensor& scores = batch.tensors[pass.scores];
      const bool given = pass.role == Role::pred;
      const std::int64_t index = given ? load_integer(scores.data, scores.dtype, layout.scores.offset(i)) : predicted;
      return fail_bounds(scores, position_of(i, layout.shape), index, bound);
    }
    highest = std::max({highest, target, predicted});
  }
  if (pass.role == Role::pred) rows.classes = metric.num_classes.value_or(highest + 1);
  return {};
}

}  // namespace

Checked<void> check_present(const Tensor& tensor) {
  if (tensor.unreadable) return tl::unexpected(*tensor.unreadable);
  if (tensor.data != nullptr || tensor.count() == 0) return {};
  return fail(Code::missing_input, fmt::format("the elements of {} were not sent", tensor.name),
              {{"tensor", tensor.name}});
}

template <class T>
std::span<T> RowReader::allocate(std::int64_t count) {
  auto elements = std::make_shared<std::vector<T>>(count);
  scratch_.push_back(elements);
  return *elements;
}

Checked<std::span<const std::int64_t>> RowReader::load_targets(const Tensor& target, const RowLayout& layout) {
  if (auto present = check_present(target); !present) return pass_on(present);
  const std::span targets = allocate<std::int64_t>(layout.count);
  for (std::int64_t i = 0; i < layout.count; ++i) {
    const std::int64_t at = layout.first_target + layout.targets.offset(i);
    if (!is_float(target.dtype)) {
      targets[i] = load_integer(target.data, target.dtype, at);
      continue;
    }
    // Binary losses take their targets as floats, so whole ones are accepted.
    const double value = load_real(target.data, target.dtype, at);
    if (value != std::trunc(value) || std::abs(value) > 0x1p53) {
      const Shape position = position_of(i, layout.shape);
      return fail(Code::invalid_operation,
                  fmt::format("{}{} is {}, but a binary target is 0 or 1", target.name, to_text(position), value),
                  {{"tensor", target.name}, {"position", position}, {"value", value}});
    }
    targets[i] = static_cast<std::int64_t>(value);
  }
  return targets;
}

Checked<std::span<const Row>> RowReader::summarise(const Pass& pass, const RowLayout& layout) {
  for (const Summary& summary : batch_.summaries) {
    if (summary.pass == pass && std::ssize(summary.rows) == layout.count) return summary.rows;
  }
  const Tensor& scores = batch_.tensors[pass.scores];
  if (auto present = check_present(scores); !present) return pass_on(present);
  const std::span rows = allocate<Row>(layout.count);
  RowJob job = row_job(pass, scores, batch_.tensors[pass.target]);
  job.rows = rows.data();
  run_on_host(job);
  return rows;
}

Checked<ScoredRows> RowReader::compute(const Pass& pass, double threshold, const RowLayout& layout) {
  const auto targets = load_targets(batch_.tensors[pass.target], layout);
  if (!targets) return pass_on(targets);
  if (pass.multiclass()) {
    return summarise(pass, layout).map([&](auto rows) { return ScoredRows{rows, *targets, layout.classes, false}; });
  }
  const Tensor& scores = batch_.tensors[pass.scores];
  if (auto present = check_present(scores); !present) return pass_on(present);
  const std::span rows = allocate<Row>(layout.count);
  for (std::int64_t i = 0; i < layout.count; ++i) {
    const std::int64_t at = layout.scores.offset(i);
    rows[i] = pass.role == Role::pred
                  ? predicted_row(load_integer(scores.data, scores.dtype, at), (*targets)[i])
                  : binary_row(load_real(scores.data, scores.dtype, at), pass.role, threshold, (*targets)[i]);
  }
  return ScoredRows{rows, *targets, 2, pass.role != Role::pred};
}

Checked<ScoredRows> RowReader::read(const MetricSpec& metric, const Pass& pass) {
  const RowLayout layout = lay_out_rows(pass, batch_.tensors[pass.scores], batch_.tensors[pass.target]);
  auto done = std::ranges::find_if(done_, [&](const Done& one) {
    return one.pass == pass && (pass.multiclass() || one.threshold == metric.threshold);
  });
  if (done == done_.end()) {
    const auto computed = compute(pass, metric.threshold, layout);
    if (!computed) return computed;
    done = done_.insert(done, {pass, metric.threshold, *computed});
  }
  ScoredRows rows = done->rows;
  return check_bounds(rows, metric, pass, layout, batch_).map([&] { return rows; });
}

}  // namespace sw
