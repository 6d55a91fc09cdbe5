#include "base/unix_socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/element.hpp"

namespace sw {
namespace {

struct alignas(cmsghdr) ControlSpace {
  std::array<char, CMSG_SPACE(most_passed * sizeof(int))> bytes{};
};

}  // namespace

OrCause<sockaddr_un> socket_address(const std::filesystem::path& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::string& text = path.native();
  if (text.size() >= sizeof address.sun_path) {
    return fail(Code::out_of_range, fmt::format("the socket path {} is {} bytes long, the limit is {}", text,
                                                text.size(), sizeof address.sun_path - 1));
  }
  text.copy(address.sun_path, text.size());
  return address;
}

OrCause<Fd> connect_to(const std::filesystem::path& path) {
  const auto address = socket_address(path);
  if (!address) return pass_on(address);
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return fail_system("socket", errno);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0) {
    return fail_system("connecting to " + path.string(), errno);
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return fail_system("SO_PEERCRED", errno);
  if (peer.uid == ::geteuid()) return socket;
  return fail(Code::invalid_operation,
              fmt::format("{} is served by user {}, and this is user {}", path.string(), peer.uid, ::geteuid()));
}

OrCause<std::pair<Fd, Fd>> socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) return fail_system("socketpair", errno);
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

OrCause<void> send_all(int socket, std::string_view bytes, Instant deadline, std::span<const int> passed) {
  if (passed.size() > most_passed) return fail_system("sendmsg", E2BIG);
  while (!bytes.empty()) {
    iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    ControlSpace space;
    if (!passed.empty()) {
      message.msg_control = space.bytes.data();
      message.msg_controllen = CMSG_SPACE(passed.size_bytes());
      cmsghdr* control = CMSG_FIRSTHDR(&message);
      *control = {CMSG_LEN(passed.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(control), passed.data(), passed.size_bytes());
    }
    const ssize_t sent = ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      bytes.remove_prefix(sent);
      passed = {};
    } else if (errno == ETOOMANYREFS && steady_now() < deadline) {
      ::poll(nullptr, 0, 1);  // the peer has yet to take the descriptors that were sent before
    } else if (errno != EAGAIN && errno != EINTR) {
      return fail_system("sendmsg", errno);
    } else if (!wait_ready(socket, POLLOUT, deadline)) {
      return fail_system("sendmsg", ETIMEDOUT);
    }
  }
  return {};
}

std::vector<int> numbers_of(std::span<const Fd> files) {
  std::vector<int> numbers(files.size());
  std::ranges::transform(files, numbers.begin(), &Fd::get);
  return numbers;
}

Received receive_some(int socket, std::span<char> into, std::vector<Fd>* passed) {
  iovec part{into.data(), into.size()};
  ControlSpace space;
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  if (passed) {
    message.msg_control = space.bytes.data();
    message.msg_controllen = space.bytes.size();
  }
  const ssize_t got = ::recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (got < 0) return {0, errno != EAGAIN && errno != EINTR};
  for (cmsghdr* control = CMSG_FIRSTHDR(&message); passed && control; control = CMSG_NXTHDR(&message, control)) {
    if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < control->cmsg_len; at += sizeof(int)) {
      passed->emplace_back(load_stored<int>(CMSG_DATA(control) + at, 0));
    }
  }
  return {static_cast<std::size_t>(got), got == 0};
}

OrCause<std::filesystem::path> private_folder() {
  constexpr std::size_t longest_base = 64;
  std::filesystem::path folder = fmt::format("/tmp/stepwatch-{}", ::geteuid());
  const auto runtime = environment("XDG_RUNTIME_DIR");
  if (runtime && runtime->size() <= longest_base && ::access(runtime->c_str(), W_OK) == 0) {
    folder = std::filesystem::path(*runtime) / "stepwatch";
  }
  if (::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) return fail_system("making " + folder.string(), errno);
  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0) return fail_system("examining " + folder.string(), errno);
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return fail(
        Code::not_writable,
        fmt::format("{} is not a private folder of this user; remove it or set STEPWATCH_SOCKET", folder.string()),
        {{"path", folder.string()}});
  }
  return folder;
}

OrCause<std::filesystem::path> default_socket() {
  return private_folder().map([](const auto& folder) { return folder / "default.sock"; });
}

}  // namespace sw
