// Ranks waiting for each other. A rank's Nth end of a split meets the other ranks' Nth. Where the loop does not end
// the split itself, ends of one epoch meet.
#pragma once

#include <list>

#include "pipeline/tally.hpp"

namespace sw {

struct Meeting {
  event::Meet terms;  // of all who have come
  std::int64_t round = 0;
  std::optional<Instant> deadline;
  bool late = false;  // the others have met already
  std::map<int, std::optional<Tally>> present;
  std::map<int, std::int64_t> split_steps;  // by rank
  std::vector<Origin> askers;
  std::vector<event::ShareId> shares;
  std::vector<std::string> missing_elsewhere;  // as the shares tell

  // Set when it is over.
  std::vector<int> local;  // those invited who are not remote
  bool lacks_remote = false;
  std::vector<int> lost;
  std::vector<std::string> missing;
};

class Meetings {
 public:
  Meetings(int world_size, Seconds patience) : states_(world_size, RankState::waiting), patience_(patience) {}

  /// Nobody waits for a `remote` rank. A rank that has ended stays so.
  void set_state(int rank, RankState state) {
    if (!has_ended(states_.at(rank))) states_.at(rank) = state;
  }

  /// A rank that has never connected, and for which a meeting has waited this long.
  [[nodiscard]] std::optional<int> awaited_stranger(Instant now, Seconds wait) const;

  /// Gives the meeting, which lasts until the next `take_finished`.
  Meeting& join(int rank, const event::Meet& terms, std::optional<Tally> tally, Instant now);

  /// The meetings that wait for nobody any more, oldest first. With `give_up`, all of them.
  std::vector<Meeting> take_finished(Instant now, bool give_up);

  /// A meeting that is loaded waits its whole time again.
  void transfer(Archive& archive, std::span<const MetricSpec> metrics);

 private:
  using Topic = std::pair<std::optional<std::string>, std::vector<int>>;  // the split and the ranks

  struct Rounds {
    std::int64_t started = 0;
    std::map<int, std::int64_t> joined;  // by rank
  };

  Meeting& meeting_for(int rank, const event::Meet& terms);

  /// Fills in who is missing and why. False if one of them may still come.
  bool call_roll(Meeting& meeting, std::optional<std::string_view> out_of_time) const;

  std::vector<RankState> states_;
  Seconds patience_;
  std::map<Topic, Rounds> rounds_;
  std::list<Meeting> open_;
};

}  // namespace sw
