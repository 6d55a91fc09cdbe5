#include "store/thinner.hpp"

#include <algorithm>

namespace sw {

void Thinner::Bucket::add(const CurvePoint& point) {
  if (std::isfinite(point.value)) {
    if (!lowest || point.value < lowest->value) lowest = point;
    if (!highest || point.value > highest->value) highest = point;
    return;
  }
  // A NaN outranks an infinity, which may be only a loss scale's overflow.
  const auto order = [](const CurvePoint& one) { return std::pair(!std::isnan(one.value), one.step); };
  if (!non_finite || order(point) < order(*non_finite)) non_finite = point;
}

void Thinner::add(std::span<const CurvePoint> points) {
  Bucket* bucket = nullptr;
  std::int64_t key = 0;
  for (const CurvePoint& point : points) {
    if (!first_ || point.step < first_->step) first_ = point;
    if (!last_ || point.step > last_->step) last_ = point;
    if (bucket == nullptr || point.step >> width_bits_ != key) {
      while (buckets_.size() > most_buckets_) widen();
      key = point.step >> width_bits_;
      bucket = &buckets_[key];
    }
    bucket->add(point);
  }
}

std::vector<CurvePoint> Thinner::kept() const {
  std::vector<CurvePoint> all;
  for (const auto& [key, bucket] : buckets_) {
    if (bucket.lowest) all.push_back(*bucket.lowest);
    if (bucket.highest && bucket.highest != bucket.lowest) all.push_back(*bucket.highest);
    if (bucket.non_finite) all.push_back(*bucket.non_finite);
  }
  return all;
}

void Thinner::widen() {
  const std::vector<CurvePoint> all = kept();
  buckets_.clear();
  ++width_bits_;
  for (const CurvePoint& point : all) buckets_[point.step >> width_bits_].add(point);
}

std::vector<CurvePoint> Thinner::points() const {
  std::vector<CurvePoint> all = kept();
  for (const auto& end : {first_, last_}) {
    if (end && std::ranges::count(all, end->step, &CurvePoint::step) == 0) all.push_back(*end);
  }
  std::ranges::stable_sort(all, {}, &CurvePoint::step);
  return all;
}

}  // namespace sw
