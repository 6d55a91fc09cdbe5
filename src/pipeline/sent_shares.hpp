// On a node other than the first: the meetings whose share has been sent there, and whose outcome has not come back.
#pragma once

#include "core/archive.hpp"
#include "pipeline/event.hpp"

namespace sw {

class SentShares {
 public:
  /// `alone` is the answer if no outcome comes: this node's own values.
  void await(std::int64_t number, Met alone, Instant deadline) { waiting_[number] = {std::move(alone), deadline}; }

  /// Nothing if it comes too late.
  std::optional<Met> settle(event::Outcome outcome) {
    auto sent = waiting_.extract(outcome.number);
    if (!sent) return std::nullopt;
    Met& met = sent.mapped().met;
    if (met.values) {
      outcome.values.lower_split_steps = std::move(met.values->lower_split_steps);
      met.values = std::move(outcome.values);
    }
    met.to_store = outcome.to_store;
    met.to_judge = false;
    met.keeping = std::move(outcome.keeping);
    met.should_stop = outcome.should_stop;
    return std::move(met);
  }

  /// Moves those that are past their deadline to `met`, oldest first.
  void give_up(Instant now, std::vector<Met>& met) {
    std::erase_if(waiting_, [&](auto& entry) {
      if (now < entry.second.deadline) return false;
      met.push_back(std::move(entry.second.met));
      return true;
    });
  }

  /// Those that are loaded get `deadline`.
  void transfer(Archive& archive, Instant deadline) {
    for (const std::int64_t number : archive.keys_of(waiting_)) {
      archive(waiting_.try_emplace(number, Sent{{}, deadline}).first->second.met);
    }
  }

 private:
  struct Sent {
    Met met;
    Instant deadline;
  };

  std::map<std::int64_t, Sent> waiting_;  // by number
};

}  // namespace sw
