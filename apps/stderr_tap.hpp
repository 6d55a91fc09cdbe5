// Stands between the trainer and `run`'s stderr, to find asserts and tracebacks. The bytes pass unchanged, and the
// trainer still sees a terminal if there is one. It is a process of its own, which lasts as long as anything writes to
// it, so the trainer's output does not depend on `run` either.
#pragma once

#include "core/process.hpp"
#include "wire/json.hpp"

namespace sw {

class StderrTap {
 public:
  /// It forks, so the caller has one thread, and has blocked the signals that must not end the tap.
  /// If it cannot start, the trainer just gets our stderr.
  StderrTap();

  /// For `spawn`. Where stdout and stderr are one file, both go through the tap, which keeps their order.
  [[nodiscard]] SpawnOptions redirection() const;

  /// Once the trainer has ended: waits until its output has passed, and gives what the scan found.
  Json finish();

 private:
  Fd input_;    // what the trainer writes to
  Fd control_;  // shut to ask for the scan, and read for the answer
};

}  // namespace sw
