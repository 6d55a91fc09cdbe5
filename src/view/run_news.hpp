// The short lines in which `top` tells of a run's troubles, ranks and GPUs. They are safe to print.
#pragma once

#include "store/curve_reader.hpp"
#include "view/screen.hpp"
#include "wire/json.hpp"

namespace sw {

struct NewsLine {
  std::string text;
  Ink ink = Ink::plain;
};
using News = std::vector<NewsLine>;

/// Its failures, findings, rescues and stop, with what ended the run first. A line's text does not change as a
/// failure repeats.
News troubles_of(const Json& report);

/// Those that are in trouble come first, and then those that are behind.
News ranks_of(const Json& report, const Traces& traces);

News gpus_of(const Json& report, const Traces& traces);

/// The train step at which the run failed, or else of its first failure in `train`.
std::optional<std::int64_t> failing_step(const Json& report);

}  // namespace sw
