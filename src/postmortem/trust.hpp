// How far a rescued state can be relied on.
#pragma once

#include <cstdint>

#include "core/rescue.hpp"

namespace sw {

struct MarksSeen {
  std::uint64_t begun = 0;
  std::uint64_t settled = 0;

  bool operator==(const MarksSeen&) const = default;
};

struct Testimony {
  MarksSeen before;  // the copy
  MarksSeen after;
  std::uint64_t snapshot = 0;  // the number of the one that was copied
  std::string doubt;           // of that snapshot
  int cuda = 0;                // the error that poisoned the rank's context, if one did
  std::string hardware;        // an event on its GPU that is probably the hardware's fault
  std::string non_finite;      // a parameter or an optimizer's tensor that is not finite
};

struct Verdict {
  Trust trust = Trust::clean;
  std::string reason;
};

Verdict judge(const Testimony& testimony);

}  // namespace sw
