#include "client/link.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "core/diagnostics.hpp"
#include "core/settings.hpp"
#include "core/text.hpp"
#include "core/unix_socket.hpp"
#include "cuda/errors.hpp"
#include "cuda/health.hpp"
#include "wire/json.hpp"
#include "wire/lines.hpp"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr int probe_every_ms = 5;
constexpr int discover_every_ms = 100;

}  // namespace

Link::Link(Fd socket) : socket_(std::move(socket)), fork_guard_(socket_.get()), closing_(::eventfd(0, EFD_CLOEXEC)) {
  if (!closing_) throw std::system_error(errno, std::generic_category(), "eventfd");
  // The thread inherits this mask, so the trainer's signals go to the trainer's threads.
  sigset_t all;
  sigset_t former;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &former);
  thread_ = std::thread([this] { watch(); });
  ::pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

void Link::close() {
  if (!thread_.joinable()) return;
  ::eventfd_write(closing_.get(), 1);
  thread_.join();
  note_gone();
}

void Link::note_gone() {
  ::shutdown(socket_.get(), SHUT_RDWR);
  const std::scoped_lock lock(mutex_);
  gone_ = true;
  heard_.notify_all();
}

void Link::send(std::string_view line, std::span<const int> passed) {
  const std::scoped_lock lock(sending_);
  if (!send_all(socket_.get(), std::string(line) + '\n', steady_now() + 5s, passed)) note_gone();
}

void Link::ring_bell() {
  const std::unique_lock lock(sending_, std::try_to_lock);
  if (lock) std::ignore = send_all(socket_.get(), "\n", steady_now());
}

std::int64_t Link::expect_reply() {
  const std::scoped_lock lock(mutex_);
  replies_[++last_id_];
  return last_id_;
}

std::optional<std::string> Link::await(std::int64_t id, Instant deadline, const Interrupt& interrupt,
                                       const std::function<bool()>& give_up) {
  const auto over = [&] { return replies_.at(id) || gone_ || (give_up && give_up()); };
  std::unique_lock lock(mutex_);
  while (!heard_.wait_until(lock, std::min(deadline, steady_now() + 50ms), over) && steady_now() < deadline) {
    lock.unlock();
    if (interrupt) interrupt();
    lock.lock();
  }
  return std::move(replies_.extract(id).mapped());
}

std::string Link::poison_message() {
  const std::scoped_lock lock(mutex_);
  return poison_message_;
}

void Link::note_poison(std::string message) {
  const std::scoped_lock lock(mutex_);
  poison_message_ = std::move(message);
  poisoned_ = true;
  heard_.notify_all();
}

void Link::probe_gpus() {
  const std::scoped_lock lock(probing_);
  cuda::Health& health = cuda::Health::of_process();
  if (const auto gpu = gpu_named_ ? std::nullopt : health.first_gpu()) {
    gpu_named_ = true;
    send(dump({{"type", "_uses_gpu"}, {"gpu", to_text(*gpu)}}));
  }
  const auto poison = own_poison_ != 0 ? std::nullopt : health.probe();
  if (!poison) return;
  own_poison_ = poison->status;
  send(dump({{"type", "_uses_gpu"}, {"gpu", to_text(poison->gpu)}}));
  send(dump({{"type", "fault"}, {"cuda", poison->status}, {"message", poison->text}, {"sticky", true}}));
  if (!poisoned_) note_poison(cuda::execution_cause(poison->status, poison->text, true).message);
}

void Link::hear(std::string_view line) {
  auto parsed = parse_json(line, Source::own);
  if (!parsed || !parsed->is_object()) return;
  Json& json = *parsed;
  const auto text = [&](const char* key) { return json[key].is_string() ? json[key].get<std::string>() : ""; };
  if (json["type"] == "stop") {
    stop_pushed_ = true;
    if (json["reason"] == name_of(StopReason::stall)) stalled_ = true;
    if (json["reason"] == name_of(StopReason::device_poisoned)) note_poison(text("message"));
  } else if (json["type"] == "_is_gpu_busy") {
    if (cuda::Health::of_process().busy()) send(R"({"type":"_gpu_busy"})");
  } else if (json["type"] == "diagnostic") {
    print_to_stderr(text("text"));
  } else if (json["id"].is_number_integer()) {
    const std::scoped_lock lock(mutex_);
    if (const auto awaited = replies_.find(json["id"]); awaited != replies_.end()) awaited->second = line;
    heard_.notify_all();
  } else if (json["type"] == "refused") {
    print_to_stderr("E| stepwatch: " + printable(text("message")));
  }
}

void Link::watch() {
  LineSplitter lines(SIZE_MAX);
  std::vector<char> block(65536);
  bool listening = true;
  bool has_gpu = false;
  Instant next_discovery;
  for (;;) {
    std::array watched{pollfd{closing_.get(), POLLIN, 0}, pollfd{listening ? socket_.get() : -1, POLLIN, 0}};
    ::poll(watched.data(), watched.size(), has_gpu ? probe_every_ms : discover_every_ms);
    if (watched[0].revents != 0) return;
    if (watched[1].revents != 0) {
      const Received got = receive_some(socket_.get(), block);
      lines.feed({block.data(), got.bytes});
      while (const auto line = lines.next()) hear(line->text);
      listening = !got.closed;
      if (got.closed) note_gone();
    }
    if (!watching_) continue;
    if (steady_now() >= next_discovery) {
      has_gpu = cuda::Health::of_process().discover();
      next_discovery = steady_now() + std::chrono::milliseconds(discover_every_ms);
    }
    if (has_gpu) probe_gpus();
    each_turn_();
  }
}

}  // namespace sw
