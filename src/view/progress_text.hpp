// How far a run has come, from its report, in one line that is safe to print.
#pragma once

#include "wire/json.hpp"

namespace sw {

/// Four digits, or NaN or Infinity as the report spells them.
std::string short_number(double value);

struct PositionText {
  std::string text;                // "train, epoch 3, step 120, 52%, 0:12 left"
  std::optional<double> fraction;  // of that epoch, while it goes on and its length is known
};

/// Of the split that was logged last or, once the run is over, of `train`.
PositionText position_of(const Json& report);

/// The position, that split's latest values, and the other splits' values.
std::string progress_line(const Json& report);

}  // namespace sw
