// A weighted mean that merges.
#pragma once

#include <optional>

namespace sw {

struct Mean {
  double sum = 0;
  double weight = 0;

  /// A weight of 0 adds nothing, even to a NaN.
  void add(double value, double by) {
    if (by <= 0) return;
    sum += value * by;
    weight += by;
  }

  void merge(const Mean& other) {
    sum += other.sum;
    weight += other.weight;
  }

  [[nodiscard]] std::optional<double> value() const { return weight > 0 ? std::optional{sum / weight} : std::nullopt; }
};

}  // namespace sw
