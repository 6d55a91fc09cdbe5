// What the sidecars of one run's nodes tell each other. The format is private: all must run one release.
#pragma once

#include "pipeline/event.hpp"

namespace sw {
namespace note {

/// A node's first word to the first node.
struct Here {
  int attempt = 0;
  std::vector<int> ranks;
};

struct RankIs {
  int rank = 0;
  RankState state = RankState::running;
};

/// The sender has no more to say.
struct Bye {};

}  // namespace note

/// A failure crosses only if it poisons.
using Note = std::variant<note::Here, note::RankIs, note::Bye, event::Share, event::Outcome, Stop, Failure>;

/// ASCII.
std::string encode_note(Note note);

/// Refuses a rank that is not below `world_size`.
Result<Note> decode_note(std::string_view text, int world_size);

}  // namespace sw
