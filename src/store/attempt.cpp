#include "store/attempt.hpp"

#include <nlohmann/json.hpp>

#include "store/report_file.hpp"
#include "wire/encode.hpp"

namespace sw {
namespace {

/// Gives the number of the attempt that wrote it, or 0 if that cannot be told.
Checked<int> keep_earlier_report(const std::filesystem::path& run_dir) {
  std::error_code ignored;
  if (!std::filesystem::exists(run_dir / report_file, ignored)) return 0;
  auto text = read_file(run_dir / report_file);
  if (!text) return pass_on(text);
  auto report = parse_json(*text, Source::own);
  int attempt = 0;
  if (report && report->is_object() && (*report)["attempt"].is_number_integer()) {
    attempt = (*report)["attempt"];
    if ((*report)["status"] == name_of(Status::running)) (*report)["status"] = name_of(Status::lost);
    text = dump(*report, 2) + '\n';
  }
  const auto kept = run_dir / fmt::format("report.attempt-{}.json", attempt);
  return draft_file(kept, "draft", *text, Durability::on_disk)
      .and_then([&](const auto& draft) { return publish_file(draft, kept); })
      .map([&] { return attempt; });
}

}  // namespace

Result<Attempt> start_attempt(const std::filesystem::path& run_dir, const std::filesystem::path& socket) {
  auto lock = RunLock::take(run_dir, socket);
  if (!lock) return pass_on(lock);
  auto points = keep_earlier_report(run_dir).and_then([&](int last) { return PointWriter::open(run_dir, last + 1); });
  if (!points) return refuse(Refusal::unavailable, "{}", points.error().message);
  return Attempt{run_dir, std::move(*lock), std::move(*points)};
}

}  // namespace sw
