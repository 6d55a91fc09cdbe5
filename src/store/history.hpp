// The epochs that led to a checkpoint, across the attempts that resumed one another.
#pragma once

#include <filesystem>

#include "core/settings.hpp"
#include "core/values.hpp"

namespace sw {

/// Each end of the goal's split up to `resume`, oldest first. It leaves out what an attempt did after the checkpoint
/// from which the next went on, and all before an attempt that started afresh.
Checked<std::vector<EpochScore>> read_history(const std::filesystem::path& run_dir, const Goal& goal,
                                              const Resume& resume);

}  // namespace sw
