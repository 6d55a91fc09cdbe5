#include "metrics/curve.hpp"

#include <algorithm>
#include <bit>

namespace sw {
namespace {

std::uint64_t key_of(double score) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63U;
  const auto bits = std::bit_cast<std::uint64_t>(score == 0 ? 0.0 : score);  // -0 ties with 0
  return (bits & sign) != 0 ? bits : ~bits & ~sign;
}

}  // namespace

void Curve::add(double score, bool positive, std::size_t capacity) {
  levels_.push_back({key_of(score), positive ? 1 : 0, positive ? 0 : 1});
  if (levels_.size() >= 2 * capacity) settle(capacity);
}

void Curve::merge(const Curve& other, std::size_t capacity) {
  other.settle(capacity);  // there and not in the copy, or each look at a running total would sort it anew
  if (levels_.empty()) {
    *this = other;
    return;
  }
  dropped_bits_ = std::max(dropped_bits_, other.dropped_bits_);
  if (levels_.size() + other.levels_.size() > 2 * capacity) settle(capacity);
  levels_.insert(levels_.end(), other.levels_.begin(), other.levels_.end());
}

void Curve::settle(std::size_t capacity) const {
  if (settled_ == levels_.size() && settled_ <= capacity) return;
  const auto by_key = [](const Level& one, const Level& other) { return one.key < other.key; };
  const auto added = levels_.begin() + static_cast<std::ptrdiff_t>(settled_);
  std::sort(added, levels_.end(), by_key);
  std::inplace_merge(levels_.begin(), added, levels_.end(), by_key);
  for (pool_equal_keys(); levels_.size() > capacity; pool_equal_keys()) ++dropped_bits_;
  settled_ = levels_.size();
}

void Curve::pool_equal_keys() const {
  std::size_t kept = 0;
  for (Level level : levels_) {
    level.key = level.key >> dropped_bits_ << dropped_bits_;
    if (kept > 0 && levels_[kept - 1].key == level.key) {
      levels_[kept - 1].positives += level.positives;
      levels_[kept - 1].negatives += level.negatives;
    } else {
      levels_[kept++] = level;
    }
  }
  levels_.resize(kept);
}

std::int64_t Curve::positives() const {
  std::int64_t count = 0;
  for (const Level& level : levels_) count += level.positives;
  return count;
}

std::optional<Curve::Area> Curve::under_roc() const {
  double positives = 0;
  double negatives = 0;
  double ordered_pairs = 0;
  double tied_pairs = 0;
  for (const Level& level : levels_) {
    const auto here = static_cast<double>(level.negatives);
    ordered_pairs += here * positives;
    tied_pairs += here * static_cast<double>(level.positives);
    positives += static_cast<double>(level.positives);
    negatives += here;
  }
  const double pairs = positives * negatives;
  if (pairs == 0) return std::nullopt;
  return Area{(ordered_pairs + tied_pairs / 2) / pairs, exact() ? 0 : tied_pairs / 2 / pairs};
}

std::optional<Curve::Area> Curve::under_precision_recall() const {
  double positives = 0;
  double negatives = 0;
  double sum = 0;
  double could_rise = 0;
  double could_fall = 0;
  for (const Level& level : levels_) {
    const auto here = static_cast<double>(level.positives);
    const double negatives_above = negatives;
    negatives += static_cast<double>(level.negatives);
    if (here == 0) continue;
    // A positive's precision is at worst that of the level's first, after all its negatives, and at best that of its
    // last, before any of them.
    const double worst = (positives + 1) / (positives + 1 + negatives);
    positives += here;
    const double best = positives / (positives + negatives_above);
    const double precision = positives / (positives + negatives);
    sum += here * precision;
    could_rise += here * (best - precision);
    could_fall += here * (precision - worst);
  }
  if (positives == 0) return std::nullopt;
  return Area{sum / positives, exact() ? 0 : std::max(could_rise, could_fall) / positives};
}

}  // namespace sw
