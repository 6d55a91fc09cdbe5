#include "pipeline/log_odds.hpp"

#include <cmath>

namespace sw {
namespace {

/// `score - from`, but 0 for equal infinities.
double lead(double score, double from) { return score == from ? 0 : score - from; }

/// Each logit becomes its lead over the log-sum-exp of the others.
void from_softmax(std::span<double> row) {
  const auto best = static_cast<std::size_t>(std::ranges::max_element(row) - row.begin());
  const double top = row[best];
  double second = -HUGE_VAL;
  for (std::size_t i = 0; i < row.size(); ++i) second = i == best ? second : std::max(second, row[i]);
  double rest = 0;  // of all but the best, relative to the second
  for (std::size_t i = 0; i < row.size(); ++i) rest += i == best ? 0 : std::exp(lead(row[i], second));
  const double rest_to_top = rest * std::exp(lead(second, top));
  for (double& score : row) {
    const double behind = lead(score, top);
    score = behind == 0 ? lead(top, second) - std::log(rest) : behind - std::log1p(rest_to_top - std::exp(behind));
  }
}

}  // namespace

Checked<void> read_log_odds(const RowSource& source, const ScoredRows& rows, std::int64_t ignore_index,
                            std::span<double> into) {
  constexpr double highest_probability = 1.01;  // a sum in half precision may pass 1
  const bool probs = source.pass.role == Role::probs;
  const std::int64_t width = rows.task == Task::multiclass ? rows.classes : 1;
  for (std::int64_t i = 0; i < std::ssize(rows.targets); ++i) {
    const std::span odds = into.subspan(i * width, width);
    if (rows.targets[i] == ignore_index || rows.rows[i].argmax == Row::no_class) {
      std::ranges::fill(odds, NAN);
      continue;
    }
    const std::int64_t row = i / rows.labels;
    const std::int64_t label = i % rows.labels;
    for (std::int64_t index = 0; index < width; ++index) {
      const double score = source.score(row, label + index);
      if (probs && (score < 0 || score > highest_probability)) {
        return fail_element(source.scores, source.score_position(row, label + index), score,
                            "a probability is from 0 to 1; log other scores as logits");
      }
      odds[index] = probs ? std::log(score) - std::log1p(-std::min(score, 1.0)) : score;
    }
    if (!probs && rows.task == Task::multiclass) from_softmax(odds);
  }
  return {};
}

}  // namespace sw
