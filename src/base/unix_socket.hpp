// Local sockets without Asio, for the client, the commands and the reader process; and where sidecars listen.
#pragma once

#include <sys/un.h>

#include "base/posix.hpp"

namespace sw {

OrCause<sockaddr_un> socket_address(const std::filesystem::path& path);

/// The socket does not block. If another user listens there, nothing is sent, and the code is `invalid_operation`.
OrCause<Fd> connect_to(const std::filesystem::path& path);

/// Two connected sockets of `type`, such as SOCK_STREAM.
OrCause<std::pair<Fd, Fd>> socket_pair(int type);

inline constexpr std::size_t most_passed = 64;

std::vector<int> numbers_of(std::span<const Fd> files);

/// Never raises SIGPIPE. `passed` are descriptors for the peer, which arrive with the first byte.
OrCause<void> send_all(int socket, std::string_view bytes, Instant deadline, std::span<const int> passed = {});

struct Received {
  std::size_t bytes = 0;
  bool closed = false;
};

/// Never blocks: no bytes and not closed means that there is nothing yet. Descriptors are appended to `passed`.
Received receive_some(int socket, std::span<char> into, std::vector<Fd>* passed = nullptr);

/// A folder that only this user can enter, with a path short enough for sockets. It is made if missing.
OrCause<std::filesystem::path> private_folder();

/// Where `serve` listens and `post` connects unless told otherwise.
OrCause<std::filesystem::path> default_socket();

}  // namespace sw
