// confusion_matrix. A true class's row is only as long as its predictions need, so a step costs little.
#include "metrics/accumulator_of.hpp"
#include "metrics/families.hpp"

namespace sw {
namespace {

/// A label's row holds its true negatives, false positives, false negatives and true positives.
constexpr std::size_t outcomes = 4;

struct Confusion {
  using Input = ScoredRows;

  Matrix counts;
  std::int64_t rows = 0;

  void update(const MetricSpec& metric, const ScoredRows& batch) {
    const bool by_label = batch.task == Task::multilabel;
    widen(counts, by_label ? batch.labels : batch.classes);
    for (std::size_t i = 0; i < batch.rows.size(); ++i) {
      const std::int64_t target = batch.targets[i];
      if (target == metric.ignore_index) continue;
      ++rows;
      const std::int64_t predicted = batch.rows[i].argmax;
      if (predicted == Row::no_class) continue;
      auto& row = counts[by_label ? i % batch.labels : target];
      const std::int64_t column = by_label ? 2 * target + predicted : predicted;
      widen(row, column + 1);
      ++row[column];
    }
  }

  void merge(const MetricSpec& /*metric*/, const Confusion& other) {
    rows += other.rows;
    widen(counts, other.counts.size());
    for (std::size_t row = 0; row < other.counts.size(); ++row) {
      const auto& from = other.counts[row];
      widen(counts[row], from.size());
      for (std::size_t column = 0; column < from.size(); ++column) counts[row][column] += from[column];
    }
  }

  [[nodiscard]] Value value(const MetricSpec& metric) const {
    if (rows == 0) return {};
    Matrix matrix = counts;
    for (auto& row : matrix) row.resize(metric.task == Task::multilabel ? outcomes : counts.size());
    return matrix;
  }

  [[nodiscard]] bool well_formed(const MetricSpec& metric) const {
    return std::ssize(counts) <= most_classes(metric.kind);
  }

  static void transfer(auto& io, auto& state) {
    io(state.rows);
    io.each(state.counts, [&](auto& row) { io.array(row); });
  }
};

}  // namespace

std::unique_ptr<Accumulator> make_confusion(const MetricSpec& metric) {
  return std::make_unique<AccumulatorOf<Confusion>>(metric);
}

}  // namespace sw
