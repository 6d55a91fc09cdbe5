#include "server/supervisor.hpp"

#include <csignal>

namespace sw {

void Supervisor::set_command(pid_t id) {
  const std::scoped_lock lock(mutex_);
  command_ = std::make_shared<Process>(id);
  if (command_condemned_) add(command_, command_condemned_->first, command_condemned_->second);
}

void Supervisor::add(const std::shared_ptr<Process>& process, Instant now, const Deadlines& deadlines) {
  const auto same = [&](const Sentence& sentence) { return sentence.process->id() == process->id(); };
  if (std::ranges::none_of(sentences_, same))
    sentences_.push_back({process, after(now, Seconds(deadlines.grace_seconds)), Seconds(deadlines.kill_seconds)});
}

void Supervisor::condemn(const std::shared_ptr<Process>& process, Instant now, const Deadlines& deadlines) {
  const std::scoped_lock lock(mutex_);
  add(process, now, deadlines);
}

void Supervisor::condemn_command(Instant now, const Deadlines& deadlines) {
  const std::scoped_lock lock(mutex_);
  command_condemned_ = {now, deadlines};
  if (command_) add(command_, now, deadlines);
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
      sentence = {sentence.process, after(now, sentence.until_kill), {}, true};
    }
  }
  std::erase_if(sentences_, [](const Sentence& sentence) { return !sentence.process; });
  return !sentences_.empty();
}

}  // namespace sw
