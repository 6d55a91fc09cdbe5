// The numbers that come out of a run.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/value.hpp"

namespace sw {

using Values = std::map<std::string, Value>;

/// One rank's values for one step, pooled over the batches that share it.
struct StepValues {
  std::string split;
  int rank = 0;
  std::int64_t epoch = 0;
  std::int64_t step = 0;
  Time time;
  std::vector<std::pair<std::string, double>> values;
};

/// A split's values over all its batches and ranks.
struct EpochValues {
  std::string split;
  std::int64_t epoch = 0;
  std::int64_t step = 0;        // the latest train step
  std::int64_t split_step = 0;  // the split's own last step, from which a resumed run counts on
  Time time;
  Values values;
  bool complete = true;
  std::map<std::string, std::string> incomplete;  // a reason for each value that lacks something
};

/// One of those values, as `early_stopping` and `keep` see it.
struct EpochScore {
  std::int64_t epoch = 0;
  std::int64_t step = 0;  // the latest train step
  std::optional<double> value;
  bool complete = true;
};

/// What `keep` tells the trainer at the end of a split.
struct Keeping {
  bool should_save = false;
  std::vector<std::int64_t> obsolete_epochs;  // each was to be saved once, and is named once
  std::optional<std::int64_t> best_epoch;
};

}  // namespace sw
