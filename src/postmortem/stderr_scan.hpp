// Picks device-side asserts and Python's last traceback out of a trainer's stderr, in bounded memory.
#pragma once

#include "core/report.hpp"

namespace sw {

class StderrScan {
 public:
  /// Bytes may be cut anywhere.
  void feed(std::string_view bytes);

  /// One for each place that asserted, with its threads counted. Rank and step are left to the caller.
  [[nodiscard]] std::vector<Finding> asserts() const;

  /// The last one, unless so much came after it that the trainer must have gone on. Empty if there is none.
  [[nodiscard]] std::string traceback() const;

 private:
  struct Assert {
    std::string file;
    std::int64_t line = 0;
    std::string kernel;
    std::string condition;
    std::string block;  // of the first thread
    std::string thread;
    std::int64_t count = 1;
  };

  static std::optional<Assert> parse_assert(std::string_view line);
  void take_line(std::string_view line);
  void follow_traceback(std::string_view line);

  std::string line_;
  std::vector<Assert> asserts_;
  std::optional<std::string> unfinished_;  // a traceback that has not come to its exception yet
  std::string traceback_;
  std::size_t lines_since_traceback_ = 0;
};

}  // namespace sw
