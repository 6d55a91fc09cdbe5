#include "pipeline/judges.hpp"

#include <cmath>
#include <ranges>

namespace sw {
namespace {

bool can_be_best(const EpochScore& score) { return score.complete && score.value && !std::isnan(*score.value); }

}  // namespace

std::optional<std::string> Patience::take(const EpochScore& score) {
  if (++ends_ <= rule_.warmup || !score.complete || !score.value) return std::nullopt;
  if (can_be_best(score) && (!best_ || rule_.goal.gain(*score.value, *best_->value) > rule_.min_delta)) {
    best_ = score;
    waited_ = 0;
    return std::nullopt;
  }
  if (++waited_ < rule_.patience) return std::nullopt;
  const std::string name = fmt::format("{}/{}", rule_.goal.split, rule_.goal.metric);
  const std::string epochs = fmt::format("{} epoch{}", waited_, waited_ == 1 ? "" : "s");
  if (!best_) return fmt::format("{} has been NaN for {}", name, epochs);
  return fmt::format("{} has not improved{} for {}, since {:g} in epoch {}", name,
                     rule_.min_delta > 0 ? fmt::format(" by more than {:g}", rule_.min_delta) : "", epochs,
                     *best_->value, best_->epoch);
}

std::vector<std::int64_t> Shelf::best_epochs() const {
  std::vector<EpochScore> ranked;
  std::ranges::copy_if(held_, std::back_inserter(ranked), can_be_best);
  std::ranges::stable_sort(ranked, [&](const EpochScore& one, const EpochScore& other) {
    return rule_.goal.gain(*one.value, *other.value) > 0;
  });
  std::vector<std::int64_t> epochs;
  for (const EpochScore& score : ranked | std::views::take(*rule_.best)) epochs.push_back(score.epoch);
  return epochs;
}

std::optional<std::int64_t> Shelf::best_epoch() const {
  const auto best = best_epochs();
  return best.empty() ? std::nullopt : std::optional(best.front());
}

Keeping Shelf::take(const EpochScore& score) {
  // Checkpoints go by their epoch, so saving one epoch a second time overwrites the first.
  const auto namesake = std::ranges::find(held_, score.epoch, &EpochScore::epoch);
  if (namesake != held_.end()) {
    const bool better =
        can_be_best(score) && can_be_best(*namesake) && rule_.goal.gain(*score.value, *namesake->value) > 0;
    if (!better && std::ranges::count(best_epochs(), score.epoch) > 0) return {.best_epoch = best_epoch()};
    held_.erase(namesake);
  }
  if (!score.complete) {
    if (rule_.last > 0) held_.push_back(score);
    return {.should_save = rule_.last > 0, .best_epoch = best_epoch()};
  }

  held_.push_back(score);
  const auto best = best_epochs();
  Keeping keeping{.should_save = true, .best_epoch = best_epoch()};
  std::int64_t age = std::ssize(held_);
  for (const EpochScore& one : std::exchange(held_, {})) {
    if (age-- <= rule_.last || std::ranges::count(best, one.epoch) > 0) {
      held_.push_back(one);
    } else if (one.epoch == score.epoch) {
      keeping.should_save = false;
    } else {
      keeping.obsolete_epochs.push_back(one.epoch);
    }
  }
  return keeping;
}

}  // namespace sw
