// Starts a run's next attempt in its folder. Nothing that an earlier attempt stored is changed.
#pragma once

#include "store/point_writer.hpp"
#include "store/run_lock.hpp"

namespace sw {

struct Attempt {
  std::filesystem::path dir;
  RunLock lock;
  PointWriter points;
};

/// The earlier attempt's report is kept as report.attempt-N.json.
Result<Attempt> start_attempt(const std::filesystem::path& run_dir, const std::filesystem::path& socket);

}  // namespace sw
