// The client's socket, and the watcher thread: it hears the sidecar, and reports a poisoned context even while the
// trainer's own threads are stuck. Safe to use from any thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <thread>

#include "client/fork_guard.hpp"
#include "core/posix.hpp"

namespace sw {

/// Called now and then during a wait. It may throw to end the wait, as Python does for Ctrl-C.
using Interrupt = std::function<void()>;

class Link {
 public:
  explicit Link(Fd socket);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { close(); }

  /// Hangs up, and ends the thread.
  void close();

  /// A line that cannot be sent within seconds breaks the link, since half of it may have gone.
  void send(std::string_view line, std::span<const int> passed = {});

  /// Has the sidecar look at the ring now. It never waits.
  void ring_bell();

  /// An `id` whose reply will be kept for `await`.
  std::int64_t expect_reply();

  /// The reply's line. Nothing if the deadline passes, the sidecar goes, or `give_up` turns true.
  std::optional<std::string> await(std::int64_t id, Instant deadline, const Interrupt& interrupt,
                                   const std::function<bool()>& give_up = {});

  /// Once the sidecar has said yes to `hello`, the thread starts to probe this process's GPUs. It calls
  /// `each_turn` after each probe.
  void watch_gpus(std::function<void()> each_turn) {
    each_turn_ = std::move(each_turn);
    watching_ = true;
  }

  /// Probes now, on the caller's thread.
  void probe_gpus();

  /// The CUDA error that has poisoned a context of this process, or 0.
  [[nodiscard]] int own_poison() const { return own_poison_; }

  /// Poison, on any rank, or a stall has stopped the run.
  [[nodiscard]] bool run_died() const { return poisoned_ || stalled_; }

  [[nodiscard]] bool gone() const { return gone_; }
  [[nodiscard]] bool stop_pushed() const { return stop_pushed_; }
  [[nodiscard]] bool poisoned() const { return poisoned_; }
  [[nodiscard]] std::string poison_message();
  [[nodiscard]] bool in_forked_child() const { return fork_guard_.in_forked_child(); }

 private:
  void watch();
  void hear(std::string_view line);
  void note_poison(std::string message);
  void note_gone();

  Fd socket_;
  ForkGuard fork_guard_;
  Fd closing_;  // an eventfd
  std::function<void()> each_turn_;
  std::mutex sending_;
  std::mutex probing_;
  bool gpu_named_ = false;  // guarded by probing_

  std::mutex mutex_;
  std::condition_variable heard_;
  std::map<std::int64_t, std::optional<std::string>> replies_;
  std::int64_t last_id_ = 0;
  std::string poison_message_;

  std::atomic<bool> watching_ = false;
  std::atomic<int> own_poison_ = 0;
  std::atomic<bool> stalled_ = false;
  std::atomic<bool> gone_ = false;
  std::atomic<bool> stop_pushed_ = false;
  std::atomic<bool> poisoned_ = false;
  std::thread thread_;
};

}  // namespace sw
