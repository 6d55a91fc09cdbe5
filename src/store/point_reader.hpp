// Reads the points of a run that are shown: where attempts overlap, the later one's.
#pragma once

#include <filesystem>
#include <functional>

#include "core/cause.hpp"
#include "core/values.hpp"

namespace sw {

struct Point {
  std::string_view split;
  std::string_view metric;
  std::optional<int> rank;  // a step point has one; an epoch point is over all ranks
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  Time time;
  Value value;
  std::optional<std::string> incomplete;
};

/// Series by series, in bounded memory. It holds no lock while `visit` runs, so a slow reader never stalls a live run.
Checked<void> for_each_point(const std::filesystem::path& run_dir, const std::function<void(const Point&)>& visit);

}  // namespace sw
