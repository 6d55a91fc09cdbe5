#include "view/report_text.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/text.hpp"

namespace sw {
namespace {

constexpr std::size_t most_listed = 10;

const Json& at(const Json& object, const char* key) {
  static const Json nothing;
  return object.is_object() && object.contains(key) ? object[key] : nothing;
}

std::string text(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  if (value.is_null()) return "-";
  if (!value.is_array()) return printable(value.is_string() ? value.get<std::string>() : dump(value));
  std::vector<std::string> elements;
  for (std::size_t i = 0; i < std::min(value.size(), most_listed); ++i) elements.push_back(text(value[i]));
  return fmt::format("[{}{}]", fmt::join(elements, ", "), value.size() > most_listed ? ", ..." : "");
}

/// "rank 0, step 12", or as much of that as is known.
std::string place(const Json& item) {
  std::vector<std::string> parts;
  for (const char* key : {"rank", "step"}) {
    if (!at(item, key).is_null()) parts.push_back(fmt::format("{} {}", key, text(item[key])));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

class Page {
 public:
  void line(std::string_view label, std::string_view content) { text_ += fmt::format("  {:<9}{}\n", label, content); }

  /// The label stands beside the first of the lines only.
  void lines(std::string_view label, const std::vector<std::string>& contents) {
    for (const std::string& content : contents) line(std::exchange(label, ""), content);
  }

  void raw(std::string_view content) { text_ += content; }
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
};

template <class Describe>
std::vector<std::string> list(const Json& items, Describe describe) {
  std::vector<std::string> lines;
  std::size_t listed = 0;
  for (const Json& item : items) {
    if (++listed > most_listed) {
      lines.push_back(fmt::format("and {} more, in report.json", items.size() - most_listed));
      break;
    }
    describe(item, lines);
  }
  return lines;
}

void describe_failure(const Json& failure, std::vector<std::string>& lines) {
  std::string detail = fmt::format("{}; {}", text(at(at(failure, "cause"), "code")), place(failure));
  if (at(failure, "count") > 1) {
    detail += fmt::format("; {} times, last at step {}", text(failure["count"]), text(at(failure, "last_step")));
  }
  if (const Json& call = at(at(failure, "where"), "call"); !call.is_null()) {
    detail += fmt::format("; logged at {}:{}", text(at(call, "file")), text(at(call, "line")));
  }
  lines.push_back(text(at(failure, "message")));
  lines.push_back("  " + detail);
}

void describe_rank(const Json& rank, std::vector<std::string>& lines) {
  lines.push_back(fmt::format("{}: {}; posted step {}, completed step {}", text(at(rank, "rank")),
                              text(at(rank, "state")), text(at(rank, "last_posted_step")),
                              text(at(rank, "last_completed_step"))));
  if (!at(rank, "message").is_string()) return;
  const auto& message = rank["message"].get_ref<const std::string&>();
  lines.push_back("  " + printable(excerpt(message.substr(0, message.find('\n')), 200)));
}

void write_values(Page& page, const Json& report) {
  std::vector<std::string> lines;
  for (const auto& [split, values] : at(report, "values").items()) {
    const Json& incomplete = at(at(report, "incomplete"), split.c_str());
    std::string line;
    for (const auto& [name, value] : values.items()) {
      if (value.is_null()) continue;
      line += fmt::format("  {} {}{}", printable(name), text(value), incomplete.contains(name) ? " (incomplete)" : "");
    }
    if (!line.empty()) lines.push_back(fmt::format("{}:{}", printable(split), line));
  }
  page.lines("values", lines);
}

}  // namespace

std::string report_text(const Json& report, const std::filesystem::path& run_dir) {
  Page page;
  const Json& exit_code = at(report, "exit_code");
  page.raw(fmt::format(
      "stepwatch: run {}, attempt {}: {}{}{}\n", text(at(report, "run")), text(at(report, "attempt")),
      text(at(report, "status")), at(report, "device_poisoned") == true ? ", device poisoned" : "",
      exit_code.is_null() || exit_code == 0 ? "" : fmt::format(" (the command exited with {})", text(exit_code))));
  if (const Json& stop = at(report, "stop"); !stop.is_null()) {
    page.line("stopped", fmt::format("{}: {}", text(at(stop, "reason")), text(at(stop, "message"))));
  }
  page.lines("failed", list(at(at(report, "error"), "failures"), describe_failure));
  page.lines("found", list(at(report, "findings"), [](const Json& finding, std::vector<std::string>& lines) {
               lines.push_back(text(at(finding, "message")));
               lines.push_back("  " + text(at(finding, "advice")));
             }));
  if (at(report, "status") != "finished") page.lines("ranks", list(at(report, "ranks"), describe_rank));
  write_values(page, report);
  page.lines("warned", list(at(report, "diagnostics"), [](const Json& warning, std::vector<std::string>& lines) {
               lines.push_back(fmt::format("{}: {}", text(at(warning, "subject")), text(at(warning, "message"))));
             }));
  page.line("report", printable((run_dir / "report.json").string()));
  return page.take();
}

}  // namespace sw
