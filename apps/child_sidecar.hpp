// The sidecar that `stepwatch run` starts beside its command.
#pragma once

#include "core/process.hpp"
#include "server/config.hpp"

namespace sw {

class ChildSidecar {
 public:
  /// Returns once it accepts connections. `errors` becomes its stderr.
  static Checked<ChildSidecar> start(const Config& config, const ConfigFlags& flags, int errors);

  [[nodiscard]] const std::filesystem::path& socket() const { return socket_; }

  /// Readable when `read_news` has something to do; negative once the sidecar has gone.
  [[nodiscard]] int news() const { return channel_.get(); }
  void read_news();

  /// The folder of the run that began last, if any has.
  [[nodiscard]] std::optional<std::filesystem::path> latest_run() const;

  void tell(std::string_view what, int number) const;

  /// Waits for it to exit. Gives the folder of each run that it served, in the order of their first attempts.
  std::vector<std::filesystem::path> finish();

 private:
  std::filesystem::path socket_;
  pid_t process_ = 0;
  Fd channel_;
  std::string heard_;
};

}  // namespace sw
