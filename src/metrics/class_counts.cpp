#include "metrics/class_counts.hpp"

#include "metrics/pairwise_sum.hpp"

namespace sw {
namespace {

struct Counts {
  std::int64_t hits = 0;
  std::int64_t predicted = 0;
  std::int64_t actual = 0;

  void merge(const Counts& other) {
    hits += other.hits;
    predicted += other.predicted;
    actual += other.actual;
  }
};

double ratio(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

class ClassCounts final : public Accumulator {
 public:
  explicit ClassCounts(const MetricSpec& metric) : metric_(metric) {}

  void update(const ScoredRows& batch) override {
    widen(batch.classes);
    multiclass_ |= !batch.binary;
    for (std::size_t i = 0; i < batch.rows.size(); ++i) {
      const std::int64_t target = batch.targets[i];
      if (target == metric_.ignore_index) continue;
      const std::int32_t predicted = batch.rows[i].argmax;
      ++classes_[target].actual;
      if (predicted != Row::no_class) ++classes_[predicted].predicted;
      if (predicted == target) ++classes_[target].hits;
    }
  }

  void merge(const Accumulator& other) override {
    const auto& counts = static_cast<const ClassCounts&>(other);
    widen(counts.classes_.size());
    multiclass_ |= counts.multiclass_;
    for (std::size_t i = 0; i < counts.classes_.size(); ++i) classes_[i].merge(counts.classes_[i]);
  }

  [[nodiscard]] Value value() const override {
    Counts all;
    for (std::size_t i = 0; i < classes_.size(); ++i) {
      if (counted(i)) all.merge(classes_[i]);
    }
    if (all.actual == 0) return {};
    if (metric_.average == Average::none) return per_class();
    if (!multiclass_) return score(classes_[1]);
    return metric_.average == Average::micro ? score(all) : mean_over_classes();
  }

  void clear() override {
    classes_.clear();
    multiclass_ = false;
  }

 private:
  void widen(std::size_t classes) { classes_.resize(std::max(classes_.size(), classes)); }

  [[nodiscard]] bool counted(std::size_t index) const {
    return static_cast<std::int64_t>(index) != metric_.ignore_index &&
           classes_[index].actual + classes_[index].predicted > 0;
  }

  [[nodiscard]] double score(const Counts& counts) const {
    if (metric_.kind == Kind::precision) return ratio(counts.hits, counts.predicted);
    if (metric_.kind == Kind::recall) return ratio(counts.hits, counts.actual);
    return ratio(2 * counts.hits, counts.predicted + counts.actual);
  }

  [[nodiscard]] PerClass per_class() const {
    PerClass scores(classes_.size());
    for (std::size_t i = 0; i < classes_.size(); ++i) {
      if (counted(i)) scores[i] = score(classes_[i]);
    }
    return scores;
  }

  [[nodiscard]] double mean_over_classes() const {
    std::vector<double> terms;
    double total = 0;
    for (std::size_t i = 0; i < classes_.size(); ++i) {
      if (!counted(i)) continue;
      const double weight = metric_.average == Average::weighted ? static_cast<double>(classes_[i].actual) : 1;
      terms.push_back(score(classes_[i]) * weight);
      total += weight;
    }
    return pairwise_sum(terms) / total;
  }

  const MetricSpec& metric_;
  std::vector<Counts> classes_;
  bool multiclass_ = false;
};

}  // namespace

std::unique_ptr<Accumulator> make_class_counts(const MetricSpec& metric) {
  return std::make_unique<ClassCounts>(metric);
}

}  // namespace sw
