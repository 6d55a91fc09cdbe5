// Cuts a byte stream into lines, in bounded memory.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sw {

class LineSplitter {
 public:
  struct Line {
    std::string_view text;  // valid until the next call; empty if the line was too long
    std::size_t bytes = 0;
    std::size_t number = 0;  // from 1, blank lines included
    bool too_long = false;
  };

  explicit LineSplitter(std::size_t longest) : longest_(longest) {}

  void feed(std::string_view bytes);

  /// The stream has ended, so a last line without a newline is whole.
  void close();

  /// The next line that is not blank.
  std::optional<Line> next();

 private:
  std::size_t longest_;
  std::string buffer_;
  std::size_t start_ = 0;      // of the first line not yet given out
  std::size_t searched_ = 0;   // there is no newline between start_ and here
  std::size_t discarded_ = 0;  // bytes of the current line, once it is too long
  std::size_t number_ = 0;
};

}  // namespace sw
