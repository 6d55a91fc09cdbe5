// A sidecar's configuration. A flag beats the environment, which beats the file.
#pragma once

#include <filesystem>

#include "core/diagnostics.hpp"
#include "core/settings.hpp"

namespace sw {

struct Endpoint {
  std::string host;
  int port = 0;
};

struct Config {
  std::filesystem::path dir = "runs";
  std::optional<std::filesystem::path> socket;
  std::string run_name;  // for a `hello` that gives none
  bool named = false;    // it was stated, and is not the date
  Level diagnostics = Level::warn;
  Deadlines deadlines;
  double system_seconds = 10;  // the longest time between samples of the system series; 0 for none
  bool tensorboard = true;
  std::optional<Endpoint> prometheus;
  RunSettings defaults;  // for what a `hello` leaves out
};

struct ConfigFlags {
  std::optional<std::string> file;
  std::optional<std::string> dir;
  std::optional<std::string> socket;
  std::optional<std::string> name;
  std::optional<std::string> diagnostics;
  std::optional<std::string> prometheus;
};

Result<Config> load_config(const ConfigFlags& flags);

}  // namespace sw
