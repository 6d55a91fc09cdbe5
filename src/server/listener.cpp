#include "server/listener.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/unix_socket.hpp"
#include "wire/serving_socket.hpp"

namespace sw {
namespace {

namespace fs = std::filesystem;

std::string lock_path(const fs::path& socket) { return socket.string() + ".lock"; }

tl::unexpected<Refusal> cannot(std::string_view what, const fs::path& path) {
  return refuse(RefusalCode::unavailable, "{}",
                fail_system(fmt::format("{} {}", what, path.string()), errno).value().message);
}

/// Without the lock, two sidecars that start together could each take the other's socket for a stale one.
OrRefusal<Fd> lock_socket_path(const fs::path& socket) {
  for (;;) {
    Fd lock(::open(lock_path(socket).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
    if (!lock) return cannot("making a socket at", socket);
    if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) return cannot("locking", lock_path(socket));
      return refuse(RefusalCode::conflict, "a sidecar is serving {} already", socket.string());
    }
    struct stat status{};
    if (::fstat(lock.get(), &status) != 0 || status.st_nlink > 0) return lock;  // else its last owner just removed it
  }
}

}  // namespace

OrRefusal<Listener> Listener::bind(const fs::path& path) {
  const auto address = socket_address(path);
  if (!address) return refuse(RefusalCode::bad_request, "{}", address.error().message);
  std::error_code ignored;
  const auto there = fs::symlink_status(path, ignored);
  if (fs::exists(there) && !fs::is_socket(there) && !fs::is_symlink(there)) {
    return refuse(RefusalCode::bad_request, "{} exists and is not a socket", path.string());
  }
  const auto live = connect_to(path);
  if (live) return refuse(RefusalCode::conflict, "a sidecar is serving {} already", path.string());
  if (live.error().code == Code::invalid_operation) return refuse(RefusalCode::conflict, "{}", live.error().message);
  auto lock = lock_socket_path(path);
  if (!lock) return pass_on(lock);

  Listener listener(fs::absolute(path));
  listener.lock_ = std::move(*lock);
  ::unlink(path.c_str());
  listener.socket_.reset(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int socket = listener.socket_.get();
  // Nobody can connect before `listen`, so the mode is right in time.
  if (socket < 0 || ::bind(socket, reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
      ::chmod(path.c_str(), S_IRUSR | S_IWUSR) != 0 || ::listen(socket, SOMAXCONN) != 0) {
    return cannot("listening on", path);
  }
  return listener;
}

void Listener::advertise(const fs::path& dir) {
  const auto link = socket_serving(dir);
  if (!link || *link == path_ || connect_to(*link)) return;
  ::unlink(link->c_str());
  if (::symlink(path_.c_str(), link->c_str()) == 0) link_ = *link;
}

void Listener::withdraw() {
  if (!lock_) return;
  std::error_code ignored;
  if (!link_.empty() && fs::read_symlink(link_, ignored) == path_) ::unlink(link_.c_str());
  ::unlink(path_.c_str());
  ::unlink(lock_path(path_).c_str());
  lock_.reset();
}

}  // namespace sw
