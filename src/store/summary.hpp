// The last, best, lowest and highest value of each series of a run, over all its nodes.
#pragma once

#include <filesystem>

#include "core/cause.hpp"
#include "wire/json.hpp"

namespace sw {

/// An array with an object for each split, metric and scope, as docs/commands.md describes. Its cost grows with the
/// series and the epochs, not with the steps.
Checked<Json> summarise(const std::filesystem::path& run_dir);

}  // namespace sw
