// `report`, `summary` and `export`: they read a run's folder, whether or not a sidecar is writing it.
#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "core/posix.hpp"
#include "core/split.hpp"
#include "store/merged_report.hpp"
#include "store/node_folders.hpp"
#include "store/report_file.hpp"
#include "store/schema.hpp"
#include "store/summary.hpp"
#include "view/page.hpp"
#include "view/report_text.hpp"
#include "view/summary_text.hpp"

namespace sw {
namespace {

Checked<void> write_page(const std::string& file, std::string_view page) {
  if (file == "-") return write_all(STDOUT_FILENO, page);
  const Fd out(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!out) return fail_system("open", errno);
  return write_all(out.get(), page);
}

}  // namespace

int not_a_run(const std::filesystem::path& run_dir, const char* file) {
  return complain(fmt::format("{} is not a run's folder: it has no {}", run_dir.string(), file), exit_usage);
}

int report_command(const std::filesystem::path& run_dir, bool json, const std::optional<std::string>& html,
                   bool check) {
  if (folders_with(run_dir, report_file).empty()) return not_a_run(run_dir, report_file);
  auto report = read_merged_report(run_dir);
  if (!report) return complain(report.error().message);
  if (const auto written = html ? write_page(*html, report_page(*report, run_dir)) : Checked<void>(); !written) {
    return complain(fmt::format("{} cannot be written: {}", *html, written.error().message));
  }
  if (!html) fmt::print("{}", json ? dump(*report, 2) + '\n' : report_text(*report, run_dir));
  if (!check) return 0;
  if ((*report)["device_poisoned"] == true) return exit_poisoned;
  const Json status = (*report)["status"];
  return status == "failed" || status == "lost" || !(*report)["error"].is_null() ? exit_failed : 0;
}

int summary_command(const std::vector<std::string>& run_dirs, bool json) {
  Json runs = Json::array();
  for (const std::string& dir : run_dirs) {
    if (folders_with(dir, database_file).empty()) return not_a_run(dir, database_file);
    auto series = summarise(dir);
    if (!series) return complain(series.error().message);
    // The values are worth showing even if the report is gone.
    const Json report = read_merged_report(dir).value_or(Json::object());
    runs.push_back({{"run", report.value("run", dir)},
                    {"dir", dir},
                    {"attempt", report.value("attempt", Json())},
                    {"status", report.value("status", "unknown")},
                    {"series", std::move(*series)}});
  }
  fmt::print("{}", json ? dump({{"runs", runs}}, 2) + '\n' : summary_text(runs));
  return 0;
}

int export_command(const std::filesystem::path& run_dir, PointFilter filter, ExportFormat format) {
  if (folders_with(run_dir, database_file).empty()) return not_a_run(run_dir, database_file);
  if (filter.split && filter.split != system_split) {
    const auto split = parse_split(*filter.split);
    if (!split) return complain(split.error().message, exit_usage);
    filter.split = *split;
  }
  const auto exported = export_points(run_dir, filter, format, stdout);
  return exported ? 0 : complain(exported.error().message);
}

}  // namespace sw
