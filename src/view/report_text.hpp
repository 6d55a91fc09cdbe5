// A report for a terminal. What failed, where, why and what to do come first; a healthy run shows its values.
#pragma once

#include <filesystem>

#include "wire/json.hpp"

namespace sw {

/// Text from the trainer is made printable. Keys that the report lacks, or that this release does not know, are passed
/// over.
std::string report_text(const Json& report, const std::filesystem::path& run_dir);

}  // namespace sw
