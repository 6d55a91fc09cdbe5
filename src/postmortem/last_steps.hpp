// What there is to say about a rank that has died: how it ended, and the values of its last few steps.
#pragma once

#include <deque>

#include "core/batch.hpp"
#include "core/report.hpp"

namespace sw {

class LastSteps {
 public:
  /// It takes the batch's scalars away, so it comes after all else that reads them.
  void take(Batch& batch);

  /// Each has `split`, `step`, `name` and `value`. Oldest first.
  [[nodiscard]] std::vector<Details> values() const;

 private:
  std::deque<Batch> steps_;
};

/// For a rank that is lost or has failed.
Finding lost_finding(int rank, const RankReport& report, const LastSteps& last_steps);

}  // namespace sw
