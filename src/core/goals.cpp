#include "core/goals.hpp"

#include <cctype>
#include <set>

#include "core/split.hpp"
#include "core/text.hpp"

namespace sw {
namespace {

constexpr auto falling = std::to_array<std::string_view>({"loss", "error", "err", "nll", "ppl"});
constexpr auto rising = std::to_array<std::string_view>({"acc", "auc", "reward", "return", "score"});
// These measure something about a value, such as `loss_scale` and `reward_std`, and do not go its way.
constexpr auto neutral = std::to_array<std::string_view>({"scale", "std", "var", "weight", "coef", "count"});

std::optional<Direction> direction_of_word(std::string_view word) {
  if (std::ranges::count(falling, word) > 0) return Direction::min;
  if (std::ranges::count(rising, word) > 0) return Direction::max;
  const auto kind = from_name<Kind>(word);
  return kind ? direction_of(*kind) : std::nullopt;
}

Result<void> complete(Goal& goal, std::string_view setting, std::span<const MetricSpec> metrics) {
  if (const QualifiedName name = split_of_name(goal.metric); goal.split.empty() && name.name != goal.metric) {
    goal = {name.split, std::string(name.name), goal.direction};
  }
  if (goal.split.empty()) goal.split = "valid";
  if (goal.metric.empty()) return {};

  const auto metric = std::ranges::find(metrics, goal.metric, &MetricSpec::name);
  const bool computed = metric != metrics.end() && metric->applies_to(goal.split);
  if (computed && (!direction_of(metric->kind) || metric->average == Average::none)) {
    return refuse(Refusal::bad_request, "{}.metric must be one number, and \"{}\" is several", setting, goal.metric);
  }
  if (!goal.direction) goal.direction = computed ? direction_of(metric->kind) : direction_of_name(goal.metric);
  if (goal.direction) return {};
  return refuse(Refusal::bad_request,
                "{}.direction is missing: \"{}\" is none of the metrics of {}, so say \"min\" or \"max\"", setting,
                goal.metric, goal.split);
}

}  // namespace

Result<Goals> complete_goals(Goals stated, std::span<const MetricSpec> metrics) {
  auto& [early_stopping, keep] = stated;
  if (early_stopping) {
    if (auto usable = complete(early_stopping->goal, "early_stopping", metrics); !usable) return pass_on(usable);
  }
  if (!keep) return stated;
  if (early_stopping && (keep->goal.metric.empty() || keep->goal.metric == early_stopping->goal.metric)) {
    const Goal& shared = early_stopping->goal;
    keep->goal = {keep->goal.split.empty() ? shared.split : keep->goal.split, shared.metric,
                  keep->goal.direction ? keep->goal.direction : shared.direction};
  }
  if (auto usable = complete(keep->goal, "keep", metrics); !usable) return pass_on(usable);
  keep->best = keep->best.value_or(keep->goal.metric.empty() ? 0 : 1);
  if (*keep->best > 0 && keep->goal.metric.empty()) {
    return refuse(Refusal::bad_request, "keep.best is {}, but neither keep nor early_stopping names a metric",
                  *keep->best);
  }
  if (keep->last + *keep->best == 0)
    return refuse(Refusal::bad_request, "keep would keep nothing: last and best are 0");
  return stated;
}

std::optional<Direction> direction_of(Kind kind) {
  const auto higher = higher_is_better(kind);
  if (!higher) return std::nullopt;
  return *higher ? Direction::max : Direction::min;
}

std::optional<Direction> direction_of_name(std::string_view name) {
  const std::string text = lowercase(name);
  if (const auto whole = direction_of_word(text)) return whole;
  const auto separates = [](unsigned char letter) { return std::isalnum(letter) == 0; };
  std::set<Direction> told;
  for (auto start = text.begin(); start != text.end();) {
    const auto end = std::find_if(start, text.end(), separates);
    const std::string_view word(start, end);
    if (std::ranges::count(neutral, word) > 0) return std::nullopt;
    if (const auto direction = direction_of_word(word)) told.insert(*direction);
    start = std::find_if_not(end, text.end(), separates);
  }
  return told.size() == 1 ? std::optional(*told.begin()) : std::nullopt;
}

}  // namespace sw
