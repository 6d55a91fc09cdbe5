// A mapping of a trainer's GPU memory outlives the trainer, but cannot be made once it is dead. So a guarded process
// that is about to end is held, for a bounded time, until the sidecar has made it.
#pragma once

#include <cstdint>

namespace sw {

enum class Hold : std::uint8_t {
  none,
  ready,  // guarded and healthy, as far as the watcher thread has seen
  on,     // the sidecar has yet to map the memory
};

/// The first `ready` chains handlers that call `wait_out_hold` to SIGABRT and SIGTERM: NCCL's watchdog aborts a
/// poisoned process, and torchrun terminates the other ranks.
void set_hold(Hold hold);

/// Returns at once unless the hold is `on`. Safe in a signal handler.
void wait_out_hold();

}  // namespace sw
