// The steps of one series that are stored and not shown, for each attempt.
#pragma once

#include <boost/icl/interval_set.hpp>
#include <cstdint>
#include <map>

namespace sw {

using NumberSet = boost::icl::interval_set<std::int64_t>;

/// Both ends are included. The highest number of all is left out, since the set must be able to count past its end.
inline NumberSet::interval_type numbers_from(std::int64_t lowest, std::int64_t highest = INT64_MAX) {
  return NumberSet::interval_type::closed(std::clamp<std::int64_t>(lowest, -1, INT64_MAX - 1),
                                          std::clamp<std::int64_t>(highest, -1, INT64_MAX - 1));
}

class HiddenSteps {
 public:
  void hide(std::int64_t attempt, NumberSet steps) {
    if (!steps.empty()) hidden_[attempt] = std::move(steps);
  }

  [[nodiscard]] bool hides(std::int64_t attempt, std::int64_t step) const { return hides_all(attempt, step, step); }

  [[nodiscard]] bool hides_all(std::int64_t attempt, std::int64_t lowest, std::int64_t highest) const {
    const auto steps = hidden_.find(attempt);
    return steps != hidden_.end() && boost::icl::contains(steps->second, numbers_from(lowest, highest));
  }

  [[nodiscard]] bool hides_any(std::int64_t attempt, std::int64_t lowest, std::int64_t highest) const {
    const auto steps = hidden_.find(attempt);
    return steps != hidden_.end() && boost::icl::intersects(steps->second, numbers_from(lowest, highest));
  }

  bool operator==(const HiddenSteps&) const = default;

 private:
  std::map<std::int64_t, NumberSet> hidden_;
};

}  // namespace sw
