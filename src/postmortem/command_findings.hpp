// The findings that only the parent of the trainer can make: from how it exited, and from its stderr.
#pragma once

#include "core/process.hpp"
#include "postmortem/stderr_scan.hpp"
#include "wire/json.hpp"

namespace sw {

/// What a scan has found, in a form that can leave the process that made it.
Json encode(const StderrScan& scan);

/// `report` has its final status, and `scanned` is from `encode`.
void add_command_findings(Json& report, const ExitStatus& exit, const Json& scanned);

}  // namespace sw
