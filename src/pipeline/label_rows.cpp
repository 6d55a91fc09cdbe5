#include "pipeline/label_rows.hpp"

#include <cmath>

namespace sw {
namespace {

tl::unexpected<Cause> fail_bounds(const Tensor& tensor, const Shape& position, std::int64_t index, std::int64_t size,
                                  std::source_location check = std::source_location::current()) {
  return fail(Code::index_out_of_bounds,
              fmt::format("{}{} is {}, out of bounds for {} classes", tensor.name, to_text(position), index, size),
              {{"tensor", tensor.name}, {"position", position}, {"index", index}, {"size", size}}, check);
}

/// `bar` is the threshold on the scale of the score.
Row binary_row(double score, Role role, double bar, std::int64_t target) {
  if (std::isnan(score)) return {NAN, NAN, Row::no_class, Row::no_rank};
  const bool positive = target == 1;
  double probability = score;
  double nll = 0;
  if (role == Role::probs) {
    nll = positive ? -std::log(score) : -std::log1p(-score);
  } else {
    const double lesser_odds = std::exp(-std::abs(score));
    probability = (score > 0 ? 1 : lesser_odds) / (1 + lesser_odds);
    nll = std::max(positive ? -score : score, 0.0) + std::log1p(lesser_odds);
  }
  const std::int32_t predicted = score > bar ? 1 : 0;
  return {static_cast<float>(nll), static_cast<float>(probability), predicted, predicted == target ? 0 : 1};
}

Row predicted_row(std::int64_t predicted, std::int64_t target) {
  // Out of bounds either way, and the failure is made from the tensor's own value.
  const bool fits = predicted >= 0 && predicted <= INT32_MAX;
  return {NAN, NAN, fits ? static_cast<std::int32_t>(predicted) : INT32_MAX, predicted == target ? 0 : 1};
}

std::int64_t prediction(const RowSource& source, std::int64_t row, std::int64_t label) {
  return load_integer(source.scores.data, source.scores.dtype, source.score_offset(row, label));
}

}  // namespace

Checked<void> read_targets(const RowSource& source, std::span<std::int64_t> targets) {
  const Tensor& target = source.target;
  auto into = targets.begin();
  for (std::int64_t row = 0; row < source.layout.count; ++row) {
    for (std::int64_t label = 0; label < source.labels(); ++label) {
      if (!is_float(target.dtype)) {
        *into++ = load_integer(target.data, target.dtype, source.target_offset(row, label));
        continue;
      }
      // Binary losses take their targets as floats, so whole ones are accepted.
      const double value = source.real_target(row, label);
      if (value != std::trunc(value) || std::abs(value) > 0x1p53) {
        return fail_element(target, source.target_position(row, label), value, "a binary target is 0 or 1");
      }
      *into++ = static_cast<std::int64_t>(value);
    }
  }
  return {};
}

void read_single_scores(const RowSource& source, double threshold, std::span<const std::int64_t> targets,
                        std::span<Row> rows) {
  const Role role = source.pass.role;
  const double bar = role == Role::probs ? threshold : std::log(threshold / (1 - threshold));
  std::size_t i = 0;
  for (std::int64_t row = 0; row < source.layout.count; ++row) {
    for (std::int64_t label = 0; label < source.labels(); ++label, ++i) {
      rows[i] = role == Role::pred ? predicted_row(prediction(source, row, label), targets[i])
                                   : binary_row(source.score(row, label), role, bar, targets[i]);
    }
  }
}

Checked<void> check_bounds(const MetricSpec& metric, const RowSource& source, ScoredRows& rows) {
  const bool open_ended = source.pass.form == Form::predicted;
  const std::int64_t bound = open_ended ? metric.num_classes.value_or(most_classes(metric.kind)) : rows.classes;
  std::int64_t highest = 0;
  for (std::int64_t i = 0; i < std::ssize(rows.targets); ++i) {
    const std::int64_t target = rows.targets[i];
    const std::int64_t predicted = rows.rows[i].argmax;
    if (target == metric.ignore_index) continue;
    if (target < 0 || target >= bound) {
      return fail_bounds(source.target, source.target_position(i / rows.labels, i % rows.labels), target, bound);
    }
    if (predicted < Row::no_class || predicted >= bound) {
      const std::int64_t row = i / rows.labels;
      const std::int64_t label = i % rows.labels;
      const std::int64_t index = source.pass.role == Role::pred ? prediction(source, row, label) : predicted;
      return fail_bounds(source.scores, source.score_position(row, label), index, bound);
    }
    highest = std::max({highest, target, predicted});
  }
  if (open_ended) rows.classes = metric.num_classes.value_or(highest + 1);
  return {};
}

}  // namespace sw
