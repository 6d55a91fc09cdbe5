#include "child_sidecar.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "commands.hpp"
#include "core/unix_socket.hpp"
#include "server/roster.hpp"

namespace sw {

Checked<ChildSidecar> ChildSidecar::start(const Config& config, const ConfigFlags& flags, int errors) {
  const auto folder = private_folder();
  if (!folder) return pass_on(folder);
  auto ends = socket_pair(SOCK_STREAM);
  if (!ends) return pass_on(ends);

  ChildSidecar sidecar;
  sidecar.socket_ = *folder / (new_session().substr(0, 16) + ".sock");
  std::vector<std::string> arguments{this_executable(),
                                     "serve",
                                     "--with-command",
                                     "--socket=" + sidecar.socket_.string(),
                                     "--dir=" + config.dir.string(),
                                     fmt::format("--diagnostics={}", name_of(config.diagnostics))};
  if (flags.name) arguments.push_back("--name=" + *flags.name);
  if (flags.file) arguments.push_back("--config=" + *flags.file);
  if (flags.prometheus) arguments.push_back("--prometheus=" + *flags.prometheus);
  const int theirs = ends->second.get();
  SpawnOptions options{{{theirs, STDIN_FILENO}, {theirs, STDOUT_FILENO}}, true};
  if (errors != STDERR_FILENO) options.descriptors.emplace_back(errors, STDERR_FILENO);
  const auto process = spawn(arguments, options);
  if (!process) return pass_on(process);
  sidecar.process_ = *process;
  sidecar.channel_ = std::move(ends->first);
  ends->second.reset();

  while (sidecar.heard_.find('\n') == std::string::npos) {
    if (!sidecar.channel_) return fail(Code::system, "the sidecar could not start");
    sidecar.read_news();
  }
  sidecar.heard_.erase(0, sidecar.heard_.find('\n') + 1);
  return sidecar;
}

void ChildSidecar::read_news() {
  std::array<char, 4096> block{};
  wait_ready(channel_.get(), POLLIN, Instant::max());
  const Received got = receive_some(channel_.get(), block);
  heard_.append(block.data(), got.bytes);
  if (got.closed) channel_.reset();
}

std::optional<std::filesystem::path> ChildSidecar::latest_run() const {
  const std::size_t end = heard_.rfind('\0');
  if (end == std::string::npos) return std::nullopt;
  const std::string whole = heard_.substr(0, end);
  return whole.substr(whole.rfind('\0') + 1);
}

void ChildSidecar::tell(std::string_view what, int number) const {
  if (channel_) std::ignore = send_all(channel_.get(), fmt::format("{} {}\n", what, number), Instant::max());
}

std::vector<std::filesystem::path> ChildSidecar::finish() {
  while (channel_) read_news();
  if (const ExitStatus status = wait_for_child(process_); status.code != 0) {
    complain(fmt::format("the sidecar died with exit code {}; what was posted after that is not stored", status.code));
    ::unlink(socket_.c_str());
  }
  std::vector<std::filesystem::path> runs;
  for (std::size_t start = 0, end = 0; (end = heard_.find('\0', start)) != std::string::npos; start = end + 1) {
    const std::filesystem::path dir = heard_.substr(start, end - start);
    if (std::ranges::find(runs, dir) == runs.end()) runs.push_back(dir);
  }
  return runs;
}

}  // namespace sw
