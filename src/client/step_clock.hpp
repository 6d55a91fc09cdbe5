// Which train step the host is in. A fault usually comes before its step's `log`, so the guard cannot wait to be told.
// It counts as the sidecar does, and also counts the updates that no `log` goes with.
#pragma once

#include <cstdint>
#include <optional>

namespace sw {

class StepClock {
 public:
  /// `last` is the last step that is over.
  explicit StepClock(std::int64_t last = 0) : step_(last) {}

  [[nodiscard]] std::int64_t step() const { return step_; }

  /// A forward pass of the whole model, with gradients.
  void forward() {
    // Where the trainer numbers its steps, several passes and logs may share one, as in gradient accumulation.
    if (updated_ || (forwarded_ && logged_ && !numbered_)) advance();
    forwarded_ = true;
  }

  /// An embedding or a loss with gradients, which may be the first sign of a new step.
  void operation() {
    if (updated_) advance();
  }

  void update() {
    operation();
    updated_ = true;
  }

  /// What has been counted as step `from` or later was `by` steps off.
  struct Correction {
    std::int64_t from = 0;
    std::int64_t by = 0;
  };

  Correction log(std::optional<std::int64_t> stated) {
    if (logged_ && stated != step_) advance();
    logged_ = true;
    if (!stated) return {};
    const Correction correction{numbered_ ? step_ : INT64_MIN, *stated - step_};
    numbered_ = true;
    step_ = *stated;
    return correction;
  }

 private:
  void advance() {
    ++step_;
    forwarded_ = logged_ = updated_ = false;
  }

  std::int64_t step_;
  bool forwarded_ = true;
  bool logged_ = true;
  bool updated_ = true;
  bool numbered_ = false;
};

}  // namespace sw
