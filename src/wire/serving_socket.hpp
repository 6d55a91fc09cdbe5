// Where a client looks for the sidecar of a folder of runs.
#pragma once

#include <filesystem>

#include "base/unix_socket.hpp"

namespace sw {

/// The socket of the sidecar that serves the runs in `dir`, or a link to it. Each version of the ring has its own, so
/// that a job can start while one of another release is running.
OrCause<std::filesystem::path> socket_serving(const std::filesystem::path& dir);

}  // namespace sw
