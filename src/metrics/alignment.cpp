// The metrics that align each predicted sequence with its target: cer, wer and rouge_l.
#include <numeric>

#include "metrics/families.hpp"
#include "metrics/mean_state.hpp"
#include "metrics/sequences.hpp"

namespace sw {
namespace {

/// The cheapest way from one sequence to the other, where an insertion or a deletion costs 1.
double edit_distance(const Tokens& one, const Tokens& other, int substitution_cost) {
  std::vector<int> costs(other.size() + 1);  // from the tokens of `one` so far to each prefix of `other`
  std::iota(costs.begin(), costs.end(), 0);
  for (const std::int64_t token : one) {
    int diagonal = costs[0]++;
    for (std::size_t i = 0; i < other.size(); ++i) {
      const int substituted = diagonal + (token == other[i] ? 0 : substitution_cost);
      diagonal = costs[i + 1];
      costs[i + 1] = std::min(substituted, std::min(diagonal, costs[i]) + 1);
    }
  }
  return costs.back();
}

struct Alignment : MeanState {
  using Input = TensorPair;

  void update(const MetricSpec& metric, const TensorPair& batch) {
    for_each_sequence(metric, batch, [&](const Tokens& pred, const Tokens& target) {
      if (metric.kind != Kind::rouge_l) {
        mean.merge({edit_distance(pred, target, 1), static_cast<double>(target.size())});
        return;
      }
      // When a substitution saves nothing, the tokens left unedited are the longest common subsequence, twice.
      const auto tokens = static_cast<double>(pred.size() + target.size());
      mean.add((tokens - edit_distance(pred, target, 2)) / tokens, 1);
    });
  }

  [[nodiscard]] Value value(const MetricSpec& /*metric*/) const { return number_or_undefined(mean.value()); }
};

}  // namespace

std::unique_ptr<Accumulator> make_alignment(const MetricSpec& metric) {
  return std::make_unique<AccumulatorOf<Alignment>>(metric);
}

}  // namespace sw
