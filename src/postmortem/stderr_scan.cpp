#include "postmortem/stderr_scan.hpp"

#include <charconv>

namespace sw {
namespace {

constexpr std::size_t longest_line = 8192;  // a kernel's name may be a long template
constexpr std::size_t longest_traceback = 16384;
constexpr std::size_t most_asserts = 10;
constexpr std::size_t most_lines_after_traceback = 200;
constexpr auto npos = std::string_view::npos;

/// Takes all up to `separator` off the front of `text`, and the separator too.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view separator) {
  const std::size_t at = text.find(separator);
  if (at == npos) return std::nullopt;
  return std::exchange(text, text.substr(at + separator.size())).substr(0, at);
}

/// PyTorch puts `[rank3]: ` before each line of an uncaught exception.
std::string_view without_rank(std::string_view line) {
  if (line.starts_with("[rank")) take_until(line, "]: ");
  return line;
}

/// Python 3.13 colours its tracebacks on a terminal.
std::string without_colours(std::string_view line) {
  std::string plain;
  while (const auto before = take_until(line, "\x1b[")) {
    plain += *before;
    take_until(line, "m");
  }
  return plain += line;
}

std::string advice_for(std::string_view condition) {
  const auto has = [&](std::string_view word) { return condition.find(word) != npos; };
  if (has("n_classes"))
    return "A label is negative or not below the number of classes; check the labels and ignore_index.";
  if (has("input_val") || has("target_val"))
    return "binary_cross_entropy needs values from 0 to 1; look for a NaN, or use the version with logits.";
  if (has("probability tensor"))
    return "The probabilities to sample from hold a NaN, an infinity or a negative number; check the logits.";
  if (has("out of bounds") || has("srcIndex"))
    return "An index is out of range; check token ids, positions, and padding such as -100 that reaches a gather.";
  return "Read the condition at that line of the kernel: the data broke it.";
}

}  // namespace

/// FILE:LINE: KERNEL: block: [0,0,0], thread: [17,0,0] Assertion `CONDITION` failed.
std::optional<StderrScan::Assert> StderrScan::parse_assert(std::string_view line) {
  auto place = take_until(line, ": block: [");
  const auto block = place ? take_until(line, "], thread: [") : std::nullopt;
  const auto thread = take_until(line, "] Assertion `");
  const std::size_t end = line.rfind("` failed.");
  if (!block || !thread || end == npos) return std::nullopt;
  for (std::size_t colon = place->find(':'); colon != npos; colon = place->find(':', colon + 1)) {
    std::int64_t number = 0;
    const auto [after, error] = std::from_chars(place->data() + colon + 1, place->data() + place->size(), number);
    const std::string_view rest(after, place->data() + place->size());
    if (error != std::errc() || !rest.starts_with(": ")) continue;
    // A progress bar leaves its text at the start of the line.
    const std::string_view file = place->substr(0, colon);
    return Assert{std::string(file.substr(file.find_last_of(" ]") + 1)),
                  number,
                  std::string(rest.substr(2)),
                  std::string(line.substr(0, end)),
                  std::string(*block),
                  std::string(*thread)};
  }
  return std::nullopt;
}

void StderrScan::follow_traceback(std::string_view line) {
  ++lines_since_traceback_;
  if (line.ends_with("Traceback (most recent call last):")) {
    unfinished_ = "Traceback (most recent call last):\n";
  } else if (line.starts_with("Fatal Python error: ")) {
    traceback_.clear();
    unfinished_ = std::string(line) + '\n';
  } else if (unfinished_) {
    const bool fatal = unfinished_->starts_with("Fatal");
    const bool last = fatal ? line.starts_with("Extension modules") : !line.empty() && !line.starts_with(' ');
    if (unfinished_->size() < longest_traceback || last) (*unfinished_ += line) += '\n';
    // A launcher's own exception only says that a rank failed.
    if ((last || fatal) && line.find("ChildFailedError") == npos) {
      traceback_ = *unfinished_;
      lines_since_traceback_ = 0;
    }
    if (last || unfinished_->size() >= 2 * longest_traceback || (fatal && unfinished_->size() >= longest_traceback))
      unfinished_.reset();
  }
}

void StderrScan::take_line(std::string_view line) {
  auto found = parse_assert(line);
  if (!found) return follow_traceback(without_rank(without_colours(line)));
  const auto earlier = std::ranges::find_if(asserts_, [&](const Assert& one) {
    return one.line == found->line && one.kernel == found->kernel && one.condition == found->condition;
  });
  if (earlier != asserts_.end()) {
    ++earlier->count;
  } else if (asserts_.size() < most_asserts) {
    asserts_.push_back(std::move(*found));
  }
}

void StderrScan::feed(std::string_view bytes) {
  for (;;) {
    const std::size_t end = bytes.find_first_of("\r\n");
    line_ += bytes.substr(0, std::min(end, longest_line - line_.size()));
    if (end == npos) return;
    if (!line_.empty()) take_line(line_);
    line_.clear();
    bytes.remove_prefix(end + 1);
  }
}

std::vector<Finding> StderrScan::asserts() const {
  std::vector<Finding> findings;
  findings.reserve(asserts_.size());
  for (const auto& [file, line, kernel, condition, block, thread, count] : asserts_) {
    findings.push_back({"device_assert",
                        fmt::format("`{}` failed in {} at {}:{}{}", condition, kernel, file.substr(file.rfind('/') + 1),
                                    line, count > 1 ? fmt::format(", in {} threads", count) : ""),
                        advice_for(condition),
                        {},
                        {},
                        {{"kernel", kernel},
                         {"file", file},
                         {"line", line},
                         {"condition", condition},
                         {"block", block},
                         {"thread", thread},
                         {"count", count}}});
  }
  return findings;
}

std::string StderrScan::traceback() const {
  return lines_since_traceback_ <= most_lines_after_traceback ? traceback_ : "";
}

}  // namespace sw
