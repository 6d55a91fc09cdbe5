#include "stderr_tap.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "core/unix_socket.hpp"
#include "postmortem/command_findings.hpp"

namespace sw {
namespace {

using namespace std::chrono_literals;

/// The end to read, and the end to write.
std::pair<Fd, Fd> open_channel() {
  std::array ends{-1, -1};
  termios modes{};
  winsize size{};
  if (::tcgetattr(STDERR_FILENO, &modes) == 0 && ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0) {
    modes.c_oflag &= ~OPOST;  // the real terminal does that
    ::openpty(ends.data(), &ends[1], nullptr, &modes, &size);
  } else if (::isatty(STDERR_FILENO) == 0 && errno != EBADF) {
    std::ignore = ::pipe(ends.data());
  }
  for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  return {Fd(ends[0]), Fd(ends[1])};
}

class Relay {
 public:
  Relay(Fd output, Fd control) : output_(std::move(output)), control_(std::move(control)) {
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGWINCH);
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    resized_.reset(::signalfd(-1, &signals, 0));
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
  }

  void run() {
    while (output_ || control_) {
      std::array watched{pollfd{output_.get(), POLLIN, 0}, pollfd{control_.get(), POLLIN, 0}, pollfd{resized_.get(), POLLIN, 0}};
      ::poll(watched.data(), watched.size(), -1);
      if (watched[0].revents != 0) pass_some();
      if (watched[1].revents != 0) answer();
      if (watched[2].revents != 0) follow_size();
    }
  }

 private:
  /// If our reader has gone, the trainer's has too.
  void pass_some() {
    std::array<char, 65536> block;
    const ssize_t got = ::read(output_.get(), block.data(), block.size());
    if (got <= 0) return output_.reset();
    const std::string_view bytes(block.data(), got);
    scan_.feed(bytes);
    if (const auto written = write_all(STDERR_FILENO, bytes); !written && errno == EPIPE) output_.reset();
  }

  /// A process that the trainer left behind may go on writing for ever.
  void answer() {
    const Instant deadline = steady_now() + 1s;
    while (output_ && steady_now() < deadline && wait_ready(output_.get(), POLLIN, steady_now() + 20ms)) pass_some();
    std::ignore = send_all(control_.get(), dump(encode(scan_)), Instant::max());
    control_.reset();
  }

  void follow_size() const {
    signalfd_siginfo signal{};
    winsize size{};
    if (::read(resized_.get(), &signal, sizeof signal) > 0 && ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0) {
      ::ioctl(output_.get(), TIOCSWINSZ, &size);
    }
  }

  Fd output_;
  Fd control_;
  Fd resized_;
  StderrScan scan_;
};

bool stdout_is_stderr() {
  struct stat out{};
  struct stat err{};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

}  // namespace

StderrTap::StderrTap() {
  auto [output, input] = open_channel();
  auto control = socket_pair(SOCK_STREAM);
  const pid_t child = output && control ? ::fork() : -1;
  if (child < 0) return;
  if (child > 0) {
    input_ = std::move(input);
    control_ = std::move(control->first);
    return;
  }
  // It keeps nothing else open: whoever waits for the end of one of those files must not have to wait for the tap.
  ::dup2(output.get(), STDIN_FILENO);
  ::dup2(control->second.get(), STDOUT_FILENO);
  ::closefrom(STDERR_FILENO + 1);
  Relay(Fd(STDIN_FILENO), Fd(STDOUT_FILENO)).run();
  ::_exit(0);
}

SpawnOptions StderrTap::redirection() const {
  SpawnOptions options;
  if (input_) options.descriptors.emplace_back(input_.get(), STDERR_FILENO);
  if (input_ && stdout_is_stderr()) options.descriptors.emplace_back(input_.get(), STDOUT_FILENO);
  return options;
}

Json StderrTap::finish() {
  input_.reset();
  ::shutdown(control_.get(), SHUT_WR);
  std::string text;
  std::array<char, 16384> block{};
  for (Received got; control_ && !got.closed && wait_ready(control_.get(), POLLIN, Instant::max());) {
    got = receive_some(control_.get(), block);
    text.append(block.data(), got.bytes);
  }
  return parse_json(text, Source::own).value_or(Json::object());
}

}  // namespace sw
