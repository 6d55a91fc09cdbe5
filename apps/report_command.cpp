// `report` and `export`: they read a run's folder, whether or not a sidecar is writing it.
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "store/report_file.hpp"
#include "store/schema.hpp"
#include "view/report_text.hpp"

namespace sw {
namespace {

int not_a_run(const std::filesystem::path& run_dir, const char* file) {
  return complain(fmt::format("{} is not a run's folder: it has no {}", run_dir.string(), file), exit_usage);
}

}  // namespace

int report_command(const std::filesystem::path& run_dir, bool json, bool check) {
  if (!std::filesystem::exists(run_dir / report_file)) return not_a_run(run_dir, report_file);
  auto report = read_report(run_dir);
  if (!report) return complain(report.error().message);
  fmt::print("{}", json ? dump(*report, 2) + '\n' : report_text(*report, run_dir));
  if (!check) return 0;
  if ((*report)["device_poisoned"] == true) return exit_poisoned;
  const Json status = (*report)["status"];
  return status == "failed" || status == "lost" || !(*report)["error"].is_null() ? exit_failed : 0;
}

int export_command(const std::filesystem::path& run_dir, ExportFormat format) {
  if (!std::filesystem::exists(run_dir / database_file)) return not_a_run(run_dir, database_file);
  const auto exported = export_points(run_dir, format, stdout);
  return exported ? 0 : complain(exported.error().message);
}

}  // namespace sw
