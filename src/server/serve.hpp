// The daemon: accepts connections until it is told to end, then drains and saves.
#pragma once

#include "server/config.hpp"
#include "server/listener.hpp"

namespace sw {

enum class Lifetime : std::uint8_t {
  until_signal,
  until_idle,    // started by a client: it ends when its trainers have
  with_command,  // started by `stepwatch run`, which writes "pid N" and "exit CODE" to its stdin
};

/// With a command, it writes the folder of each attempt to stdout, ended by a NUL, after its `ready` line.
/// `config.socket` is where `listener` listens. `scrapes` is the socket for Prometheus, if there is one.
void serve(Config config, Listener listener, Fd scrapes, Lifetime lifetime);

}  // namespace sw
