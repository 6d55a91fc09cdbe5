#include "client/find_sidecar.hpp"

#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "base/home.hpp"
#include "base/process.hpp"
#include "base/unix_socket.hpp"
#include "wire/serving_socket.hpp"

namespace sw {
namespace {

using namespace std::chrono_literals;

std::string executable_for(const SidecarWanted& wanted) {
  if (const auto stated = environment("STEPWATCH_EXECUTABLE")) return *stated;
  if (wanted.executable) return *wanted.executable;
  // An installed library has its own release of the executable beside it.
  if (Dl_info library{}; ::dladdr(reinterpret_cast<void*>(&executable_for), &library) != 0) {
    const auto sibling = std::filesystem::path(library.dli_fname).parent_path() / "../bin/stepwatch";
    if (::access(sibling.c_str(), X_OK) == 0) return sibling;
  }
  return "stepwatch";
}

}  // namespace

OrCause<std::filesystem::path> sidecar_socket(const SidecarWanted& wanted) {
  if (const auto stated = environment("STEPWATCH_SOCKET")) return expand_home(*stated);
  return socket_serving(expand_home(wanted.dir.value_or(environment("STEPWATCH_DIR").value_or("runs"))));
}

OrCause<std::string> start_sidecar(const SidecarWanted& wanted, const std::filesystem::path& socket,
                                   std::span<const std::string> options) {
  std::vector<std::string> arguments{executable_for(wanted), "serve", "--background", "--socket=" + socket.string()};
  if (wanted.dir) arguments.push_back("--dir=" + *wanted.dir);
  arguments.insert(arguments.end(), options.begin(), options.end());
  const auto ends = socket_pair(SOCK_STREAM);
  if (!ends) return pass_on(ends);
  const auto child = spawn(arguments, {{{ends->second.get(), STDERR_FILENO}}, true});
  if (!child) return pass_on(child);
  const ExitStatus status = wait_for_child(*child);
  std::array<char, 4096> block{};
  std::string printed(block.data(), receive_some(ends->first.get(), block).bytes);
  while (printed.ends_with('\n')) printed.pop_back();
  if (status.code <= 1) return printed;
  return fail(Code::system, fmt::format("the sidecar could not start (exit code {}): {}", status.code, printed));
}

OrCause<Fd> find_sidecar(const SidecarWanted& wanted) {
  const auto path = sidecar_socket(wanted);
  if (!path) return pass_on(path);
  if (auto socket = connect_to(*path)) return socket;

  const Instant deadline = steady_now() + 2s;
  for (auto pause = 5ms;; pause *= 2) {
    const auto printed = start_sidecar(wanted, *path);
    if (!printed) return pass_on(printed);
    auto socket = connect_to(*path);
    if (socket) return socket;
    if (steady_now() > deadline) return fail(Code::system, fmt::format("{}; {}", socket.error().message, *printed));
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace sw
