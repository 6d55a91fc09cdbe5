// Ends the trainers of a stopped run that do not end themselves: SIGTERM after the grace period, then SIGKILL.
// Safe to use from any thread.
#pragma once

#include <mutex>

#include "core/process.hpp"
#include "core/settings.hpp"

namespace sw {

class Supervisor {
 public:
  /// The process that `stepwatch run` started.
  void set_command(pid_t id);

  /// Starts the grace period of a peer, unless it is running already.
  void condemn(const std::shared_ptr<Process>& process, Instant now, const Deadlines& deadlines);
  void condemn_command(Instant now, const Deadlines& deadlines);

  /// Spares a peer that has obeyed the stop.
  void pardon(const Process& process);

  /// Sends the signals that are due. True while a condemned process is left.
  bool enforce(Instant now);

 private:
  struct Sentence {
    std::shared_ptr<Process> process;
    Instant due;
    Seconds until_kill;
    bool terminated = false;
  };

  void add(const std::shared_ptr<Process>& process, Instant now, const Deadlines& deadlines);

  std::mutex mutex_;
  std::vector<Sentence> sentences_;
  std::shared_ptr<Process> command_;
  std::optional<std::pair<Instant, Deadlines>> command_condemned_;
};

}  // namespace sw
