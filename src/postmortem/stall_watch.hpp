// Decides when a run has stopped making progress, and whose fault that is. It has no clock of its own.
#pragma once

#include "core/report.hpp"

namespace sw {

class StallWatch {
 public:
  /// Without `limit`, it is learned from the gaps between batches.
  explicit StallWatch(std::optional<double> limit_seconds) : limit_seconds_(limit_seconds) {}

  /// A rank has joined, or ended a split. It is progress, but tells nothing about how long a step takes.
  void note_activity(Instant now) { last_progress_ = now; }

  void note_batch(Instant now);

  /// For how long there has been no progress, if that is too long.
  [[nodiscard]] std::optional<Seconds> overdue(Instant now) const;

  [[nodiscard]] bool learned() const { return !limit_seconds_; }

 private:
  std::optional<double> limit_seconds_;
  std::optional<Instant> last_progress_;
  Seconds longest_gap_{};
  std::int64_t batches_ = 0;
};

struct StalledRank {
  int rank = 0;
  std::optional<std::int64_t> completed_step;
  bool gpu_busy = false;  // it has work that its GPU has not finished
  bool waits = false;     // for other ranks, at the end of a split
};

/// `ranks` are those that are connected; there is at least one.
Finding stall_finding(std::span<const StalledRank> ranks, Seconds idle, bool learned);

}  // namespace sw
