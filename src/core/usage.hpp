// What a process and its machine use, from /proc. What cannot be read there is left out.
#pragma once

#include <optional>

#include "core/clock.hpp"

namespace sw {

struct Usage {
  Instant when;
  std::optional<double> cpu_seconds;  // busy, summed over the cores, since some fixed time
  std::optional<double> memory_bytes;

  /// 100 for each core that was busy all the time since `earlier`.
  [[nodiscard]] std::optional<double> cpu_percent_since(const Usage& earlier) const;
};

/// Its memory is what is resident.
Usage usage_of_process(int process);

/// Its CPU time is the mean over the cores, and its memory is what is not available to a new program.
Usage usage_of_host();

}  // namespace sw
