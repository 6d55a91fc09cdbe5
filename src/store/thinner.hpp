// Thins a series of any length in bounded memory, without losing a spike or a NaN.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace sw {

struct CurvePoint {
  std::int64_t step = 0;
  double value = 0;
  std::int64_t epoch = 0;
  int rank = 0;
  bool incomplete = false;

  bool operator==(const CurvePoint&) const = default;
};

/// Steps fall into buckets of one width, which doubles whenever there are too many. A bucket keeps its lowest and its
/// highest finite point, and the first that is not finite. The first and the last point of all are kept too.
class Thinner {
 public:
  explicit Thinner(std::size_t most_buckets) : most_buckets_(most_buckets) {}

  /// In any order.
  void add(std::span<const CurvePoint> points);

  /// By step.
  [[nodiscard]] std::vector<CurvePoint> points() const;

  /// False while each step has a bucket of its own.
  [[nodiscard]] bool thinned() const { return width_bits_ > 0; }

 private:
  struct Bucket {
    std::optional<CurvePoint> lowest;
    std::optional<CurvePoint> highest;
    std::optional<CurvePoint> non_finite;

    void add(const CurvePoint& point);
  };

  [[nodiscard]] std::vector<CurvePoint> kept() const;
  void widen();

  std::size_t most_buckets_;
  int width_bits_ = 0;
  std::map<std::int64_t, Bucket> buckets_;
  std::optional<CurvePoint> first_;
  std::optional<CurvePoint> last_;
};

}  // namespace sw
