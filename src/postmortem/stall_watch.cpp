#include "postmortem/stall_watch.hpp"

namespace sw {

void StallWatch::note_batch(Instant now) {
  // Loading and compiling come before the first batch.
  if (batches_++ > 0) longest_gap_ = std::max<Seconds>(longest_gap_, now - *last_progress_);
  last_progress_ = now;
}

std::optional<Seconds> StallWatch::overdue(Instant now) const {
  constexpr std::int64_t batches_to_learn_from = 3;
  constexpr double shortest_learned = 10;
  constexpr double times_the_longest_gap = 10;
  if (!last_progress_ || (learned() && batches_ < batches_to_learn_from)) return std::nullopt;
  const double limit =
      limit_seconds_.value_or(std::max(shortest_learned, times_the_longest_gap * longest_gap_.count()));
  const Seconds idle = now - *last_progress_;
  return idle.count() > limit ? std::optional(idle) : std::nullopt;
}

Finding stall_finding(std::span<const StalledRank> ranks, Seconds idle, bool learned) {
  // In a collective, the GPUs of all the others wait for the rank whose host has not got there.
  const StalledRank& behind = *std::ranges::min_element(
      ranks, {}, [](const StalledRank& one) { return std::tuple(one.waits, one.gpu_busy, one.completed_step); });
  const std::string since =
      behind.completed_step ? fmt::format("after step {}", *behind.completed_step) : "before its first step";
  return {std::string(name_of(StopReason::stall)),
          fmt::format("no progress for {:.1f} s: rank {}'s {} {}", idle.count(), behind.rank,
                      behind.gpu_busy ? "GPU stopped finishing its work" : "host stopped posting", since),
          behind.gpu_busy ? "Look for a kernel that never ends, or a collective that not every rank has entered."
                          : "See where the host is with py-spy dump; a data loader, a lock or a slow disk is usual.",
          behind.rank,
          behind.completed_step,
          {{"side", std::string(behind.gpu_busy ? "gpu" : "host")}, {"seconds", idle.count()}, {"learned", learned}}};
}

}  // namespace sw
