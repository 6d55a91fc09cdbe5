#include "server/supervisor.hpp"

#include <csignal>

namespace sw {

void Supervisor::set_command(pid_t id) {
  const std::scoped_lock lock(mutex_);
  command_ = std::make_shared<Process>(id);
  if (command_condemned_) add(command_, *command_condemned_);
}

void Supervisor::add(const std::shared_ptr<Process>& process, Instant now) {
  const auto same = [&](const Sentence& sentence) { return sentence.process->id() == process->id(); };
  if (std::ranges::none_of(sentences_, same))
    sentences_.push_back({process, after(now, Seconds(deadlines_.grace_seconds))});
}

void Supervisor::condemn(const std::shared_ptr<Process>& process, Instant now) {
  const std::scoped_lock lock(mutex_);
  add(process, now);
}

void Supervisor::condemn_command(Instant now) {
  const std::scoped_lock lock(mutex_);
  command_condemned_ = now;
  if (command_) add(command_, now);
}

void Supervisor::pardon(const Process& process) {
  const std::scoped_lock lock(mutex_);
  if (command_ && command_->id() == process.id()) return;
  std::erase_if(sentences_, [&](const Sentence& sentence) { return sentence.process->id() == process.id(); });
}

bool Supervisor::enforce(Instant now) {
  const std::scoped_lock lock(mutex_);
  for (Sentence& sentence : sentences_) {
    if (!sentence.process->alive()) {
      sentence.process.reset();
    } else if (now >= sentence.due && sentence.terminated) {
      std::exchange(sentence.process, nullptr)->signal(SIGKILL);
    } else if (now >= sentence.due) {
      sentence.process->signal(SIGTERM);
      sentence = {sentence.process, after(now, Seconds(deadlines_.kill_seconds)), true};
    }
  }
  std::erase_if(sentences_, [](const Sentence& sentence) { return !sentence.process; });
  return !sentences_.empty();
}

}  // namespace sw
