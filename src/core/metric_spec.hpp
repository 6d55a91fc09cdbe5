// A metric as the user asked for it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/names.hpp"

namespace sw {

enum class Kind : std::uint8_t { accuracy, top_k_accuracy, cross_entropy, perplexity, precision, recall, f1 };
template <>
inline constexpr auto names_of<Kind> = std::to_array<std::string_view>(
    {"accuracy", "top_k_accuracy", "cross_entropy", "perplexity", "precision", "recall", "f1"});

enum class Average : std::uint8_t { macro, micro, weighted, none };
template <>
inline constexpr auto names_of<Average> = std::to_array<std::string_view>({"macro", "micro", "weighted", "none"});

/// The part that a tensor plays for a metric. A metric takes the first of the three kinds of score that a batch holds.
enum class Role : std::uint8_t { logits, probs, pred, target };
template <>
inline constexpr auto names_of<Role> = std::to_array<std::string_view>({"logits", "probs", "pred", "target"});

constexpr bool counts_classes(Kind kind) { return kind == Kind::precision || kind == Kind::recall || kind == Kind::f1; }

/// True if the predicted class is all that the metric needs.
constexpr bool takes_predictions(Kind kind) { return kind == Kind::accuracy || counts_classes(kind); }

/// Nothing for a kind whose value is not one number that is better or worse.
constexpr std::optional<bool> higher_is_better(Kind kind) {
  return kind != Kind::cross_entropy && kind != Kind::perplexity;
}

/// Empty for a plain number.
constexpr std::string_view unit_of(Kind kind) {
  if (kind == Kind::perplexity) return "";
  return kind == Kind::cross_entropy ? "nats" : "fraction";
}

struct MetricSpec {
  Kind kind = Kind::accuracy;
  std::string name;
  std::vector<std::string> splits;                                       // empty for all
  std::array<std::optional<std::string>, names_of<Role>.size()> inputs;  // by role; only those pointed elsewhere
  std::optional<std::int64_t> ignore_index;                              // the run's, unless given
  std::optional<std::int64_t> class_dim;
  std::optional<std::int64_t> num_classes;
  std::int64_t k = 5;
  double threshold = 0.5;
  Average average = Average::macro;
  bool shift = false;
  bool binary = false;  // `task` is `binary`: each element of the scores is a row

  bool operator==(const MetricSpec&) const = default;

  [[nodiscard]] const std::optional<std::string>& pointed(Role role) const {
    return inputs.at(static_cast<std::size_t>(role));
  }

  [[nodiscard]] std::string_view input(Role role) const {
    const auto& name = pointed(role);
    return name ? std::string_view(*name) : name_of(role);
  }

  /// `test` in `splits` also stands for every `test/NAME`.
  [[nodiscard]] bool applies_to(std::string_view split) const {
    return splits.empty() || std::ranges::any_of(splits, [&](const std::string& listed) {
             return listed == split || (listed == "test" && split.starts_with("test/"));
           });
  }
};

}  // namespace sw
