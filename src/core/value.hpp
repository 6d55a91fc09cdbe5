// What one metric gives.
#pragma once

#include <optional>
#include <variant>
#include <vector>

namespace sw {

using PerClass = std::vector<std::optional<double>>;

/// Undefined, a number, or a number for each class.
using Value = std::variant<std::monostate, double, PerClass>;

}  // namespace sw
