// `post` and `stop`: plain clients of the socket.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "base/home.hpp"
#include "base/unix_socket.hpp"
#include "commands.hpp"
#include "store/node_folders.hpp"
#include "store/report_file.hpp"
#include "store/run_lock.hpp"
#include "wire/config_file.hpp"
#include "wire/lines.hpp"
#include "wire/serving_socket.hpp"

namespace sw {
namespace {

constexpr std::string_view last_id = "stepwatch-post";

OrCause<Fd> connect_to_sidecar(const Config& config) {
  if (config.socket) return connect_to(*config.socket);
  if (auto serving = socket_serving(config.dir).and_then(connect_to)) return serving;
  return default_socket().and_then(connect_to);
}

/// Of a run on several nodes, any node that is on this machine will do.
OrCause<Fd> connect_to_owner(const Config& config, const std::filesystem::path& run_dir) {
  for (const std::filesystem::path& folder : folders_with(run_dir, report_file)) {
    const auto owner = RunLock::owner(folder);
    if (!owner) continue;
    if (auto socket = connect_to(*owner)) return socket;
  }
  return connect_to_sidecar(config);
}

int no_sidecar(const Cause& cause) {
  return complain(
      fmt::format("no sidecar answers: {}. Start one with `stepwatch serve` or `stepwatch run`", cause.message));
}

/// Calls `use` with each of the sidecar's lines, until it returns false. False if the sidecar hangs up first.
template <class Use>
bool read_answers(int socket, Use use) {
  LineSplitter lines(SIZE_MAX);
  std::vector<char> block(65536);
  while (wait_ready(socket, POLLIN, Instant::max())) {
    const Received got = receive_some(socket, block);
    if (got.closed) break;
    lines.feed({block.data(), got.bytes});
    while (const auto line = lines.next()) {
      Json answer = parse_json(line->text, Source::own).value_or(Json::object());
      if (!use(line->text, answer)) return true;
    }
  }
  return false;
}

OrCause<void> send_input(int input, int socket) {
  std::vector<char> block(65536);
  OrCause<void> outcome;
  while (const ssize_t got = ::read(input, block.data(), block.size())) {
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) outcome = fail_system("reading the input", errno);
    if (got < 0 || !send_all(socket, {block.data(), static_cast<std::size_t>(got)}, Instant::max())) break;
  }
  std::ignore = send_all(socket, fmt::format("\n{}\n", dump({{"type", "detach"}, {"id", last_id}})), Instant::max());
  return outcome;
}

}  // namespace

int post_command(const Config& config, const PostOptions& options) {
  const ConfigFlags& flags = options.flags;
  const std::optional<std::string>& file = options.file;
  const bool from_file = file && *file != "-";
  const Fd input(from_file ? ::open(file->c_str(), O_RDONLY | O_CLOEXEC) : ::dup(STDIN_FILENO));
  if (!input) return complain(fail_system("opening " + file.value_or("stdin"), errno).value().message, exit_usage);
  const auto socket = connect_to_sidecar(config);
  if (!socket) return no_sidecar(socket.error());

  if (const auto own = flags.file ? flags.file : environment("STEPWATCH_CONFIG")) {
    const auto line = read_config_file(own).and_then([](message::Configure&& read) {
      read.diagnostics = environment("STEPWATCH_DIAGNOSTICS");
      return configure_line(read);
    });
    if (!line) return complain(line.error().message, exit_usage);
    std::ignore = send_all(socket->get(), *line + '\n', Instant::max());
  }

  // Sent from a thread, so that answers are read meanwhile and neither side's buffer fills.
  OrCause<void> sent;
  std::thread sender([&] { sent = send_input(input.get(), socket->get()); });
  bool refused = false;
  const bool answered = read_answers(socket->get(), [&](std::string_view line, Json& answer) {
    const bool last = answer["id"] == last_id;
    if (answer["type"] == "refused") {
      refused = true;
      complain(
          fmt::format("{}:{}: {}", from_file ? *file : "stdin", answer.value("line", 0L), answer.value("message", "")));
    }
    // The answer to our own `detach` is shown only if it carries failures that no other has.
    if (!last || !answer["error"].is_null()) std::ignore = write_all(STDOUT_FILENO, std::string(line) + '\n');
    return !last;
  });
  // The sender may be waiting for input that never comes.
  if (!answered) std::quick_exit(complain("the sidecar hung up before it had processed every line"));
  sender.join();
  if (!sent) return complain(sent.error().message);
  return refused ? exit_trouble : 0;
}

OrCause<void> ask_to_stop(const Config& config, std::filesystem::path run_dir) {
  run_dir = std::filesystem::absolute(run_dir).lexically_normal();
  if (!run_dir.has_filename()) run_dir = run_dir.parent_path();
  const auto socket = connect_to_owner(config, run_dir);
  if (!socket) return fail(Code::system, fmt::format("no run is going on in {}", run_dir.string()));

  const std::string request = dump({{"type", "stop"},
                                    {"run", run_dir.filename().string()},
                                    {"dir", run_dir.parent_path().string()},
                                    {"_dir_identity", folder_identity(run_dir.parent_path()).value_or("")},
                                    {"id", 1}}) +
                              '\n';
  std::optional<std::string> refusal;
  const bool answered = send_all(socket->get(), request, Instant::max()) &&
                        read_answers(socket->get(), [&](std::string_view, Json& answer) {
                          if (answer["type"] == "refused") refusal = answer["message"];
                          return answer["id"] != 1;
                        });
  if (!answered || refusal) return fail(Code::system, refusal.value_or("the sidecar hung up"));
  return {};
}

int stop_command(const Config& config, const StopOptions& options) {
  const std::string& run = options.run;
  std::filesystem::path dir = run.find('/') == std::string::npos ? config.dir / run : std::filesystem::path(run);
  if (!dir.has_filename()) dir = dir.parent_path();
  if (const auto asked = ask_to_stop(config, dir); !asked) return complain(asked.error().message);
  fmt::print("asked {} to stop\n", dir.filename().string());
  return 0;
}

}  // namespace sw
