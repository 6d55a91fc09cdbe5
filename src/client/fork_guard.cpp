#include "client/fork_guard.hpp"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace sw {
namespace {

struct Guarded {
  std::mutex mutex;
  std::vector<int> sockets;
  int generation = 0;  // changes only in a new child, which has one thread
};

Guarded& guarded() {
  static Guarded& all = *[] {
    ::pthread_atfork([] { guarded().mutex.lock(); }, [] { guarded().mutex.unlock(); },
                     [] {
                       for (const int socket : guarded().sockets) ::close(socket);
                       guarded().sockets.clear();
                       ++guarded().generation;
                       guarded().mutex.unlock();
                     });
    return new Guarded;
  }();
  return all;
}

}  // namespace

ForkGuard::ForkGuard(int socket) : socket_(socket), generation_(guarded().generation) {
  const std::scoped_lock lock(guarded().mutex);
  guarded().sockets.push_back(socket);
}

ForkGuard::~ForkGuard() {
  const std::scoped_lock lock(guarded().mutex);
  std::erase(guarded().sockets, socket_);
}

bool ForkGuard::in_forked_child() const { return guarded().generation != generation_; }

}  // namespace sw
