// `stepwatch summary` for a terminal.
#pragma once

#include <string>

#include "wire/json.hpp"

namespace sw {

/// `runs` is the array that `--json` prints. One run gets a line for each series, and several get a column each.
std::string summary_text(const Json& runs);

/// A sentence on those attempts' hidden points; empty if there are none.
std::string hidden_attempts_text(const Json& attempts);

}  // namespace sw
