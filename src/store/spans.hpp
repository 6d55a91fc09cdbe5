// Which points of one series are shown: not those within the steps, or epochs, that a later attempt has covered.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace sw {

class Spans {
 public:
  void widen(std::int64_t attempt, std::int64_t lowest, std::int64_t highest) {
    Span& span = spans_.try_emplace(attempt, Span{lowest, highest}).first->second;
    span = {std::min(span.lowest, lowest), std::max(span.highest, highest)};
  }

  [[nodiscard]] bool hides(std::int64_t attempt, std::int64_t position) const {
    return hides_all(attempt, position, position);
  }

  /// False also if it takes several attempts to hide them all.
  [[nodiscard]] bool hides_all(std::int64_t attempt, std::int64_t lowest, std::int64_t highest) const {
    return std::any_of(spans_.upper_bound(attempt), spans_.end(), [&](const auto& later) {
      return later.second.lowest <= lowest && highest <= later.second.highest;
    });
  }

  [[nodiscard]] bool hides_any(std::int64_t attempt, std::int64_t lowest, std::int64_t highest) const {
    return std::any_of(spans_.upper_bound(attempt), spans_.end(), [&](const auto& later) {
      return later.second.lowest <= highest && lowest <= later.second.highest;
    });
  }

 private:
  struct Span {
    std::int64_t lowest;
    std::int64_t highest;
  };

  std::map<std::int64_t, Span> spans_;  // by attempt
};

}  // namespace sw
