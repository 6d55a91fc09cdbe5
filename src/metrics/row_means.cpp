#include "metrics/row_means.hpp"

#include <cmath>

#include "metrics/mean.hpp"

namespace sw {
namespace {

class RowMean final : public Accumulator {
 public:
  explicit RowMean(const MetricSpec& metric) : metric_(metric) {}

  void update(const ScoredRows& batch) override {
    const bool likelihood = metric_.kind == Kind::cross_entropy || metric_.kind == Kind::perplexity;
    const std::int64_t k = metric_.kind == Kind::top_k_accuracy ? metric_.k : 1;
    Mean part;
    for (std::size_t i = 0; i < batch.rows.size(); ++i) {
      if (batch.targets[i] == metric_.ignore_index) continue;
      const Row& row = batch.rows[i];
      part.add(likelihood ? row.nll : static_cast<double>(row.rank < k), 1);
    }
    mean_.merge(part);
  }

  void merge(const Accumulator& other) override { mean_.merge(static_cast<const RowMean&>(other).mean_); }

  [[nodiscard]] Value value() const override {
    const auto mean = mean_.value();
    if (!mean) return {};
    return metric_.kind == Kind::perplexity ? std::exp(*mean) : *mean;
  }

  void clear() override { mean_ = {}; }

 private:
  const MetricSpec& metric_;
  Mean mean_;  // hits are whole numbers, which a double counts exactly up to 2^53
};

}  // namespace

std::unique_ptr<Accumulator> make_row_mean(const MetricSpec& metric) { return std::make_unique<RowMean>(metric); }

}  // namespace sw
