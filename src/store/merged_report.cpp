#include "store/merged_report.hpp"

#include <nlohmann/json.hpp>

#include "core/posix.hpp"
#include "core/report.hpp"
#include "store/node_folders.hpp"
#include "store/report_file.hpp"
#include "wire/encode_findings.hpp"

namespace sw {
namespace {

/// Each node counts its own attempts, and its folder may be left from an earlier one. The first node notes which have
/// joined it; of a node that it never heard from, any report counts that is not older than its own start.
Checked<Json> report_beside(const Json& first, const std::filesystem::path& folder, bool is_latest) {
  auto report = read_report(folder);
  if (!report) return report;
  const Json& node = first.at("node");
  const Json joined = node.at("attempts").value(dump(report->at("node").at("index")), Json());
  if (joined == report->at("attempt")) return report;
  if (joined.is_null()) {
    const bool same_job = report->at("ranks").size() == first.at("ranks").size();
    return is_latest && same_job && report->at("updated") >= node.at("started") ? *report : Json();
  }
  return read_report(folder, joined.get<int>()).value_or(Json());
}

void merge_error(Json& into, const Json& other) {
  if (other.is_null()) return;
  if (into.is_null())
    into = Json{{"message", ""}, {"device_poisoned", false}, {"count", 0}, {"omitted", 0}, {"failures", Json::array()}};
  into["device_poisoned"] = into["device_poisoned"] == true || other.at("device_poisoned") == true;
  into["omitted"] = into["omitted"].get<std::int64_t>() + other.at("omitted").get<std::int64_t>();
  auto& failures = into["failures"].get_ref<Json::array_t&>();
  const auto origin = [](const Json& failure) { return std::tie(failure.at("time"), failure.at("rank")); };
  for (const Json& failure : other.at("failures")) {
    // Every node has a copy of a poisoned failure, and the one that saw it has counted its repeats.
    const auto copy = std::ranges::find_if(failures, [&](const Json& one) {
      return origin(one) == origin(failure) && one.at("message") == failure.at("message");
    });
    if (copy == failures.end()) {
      failures.push_back(failure);
    } else if (failure.at("count") > copy->at("count")) {
      *copy = failure;
    }
  }
  std::ranges::stable_sort(failures,
                           [&](const Json& one, const Json& another) { return origin(one) < origin(another); });
  std::int64_t count = 0;
  std::vector<std::string> messages;
  for (const Json& failure : failures) {
    count += failure.at("count").get<std::int64_t>();
    messages.push_back(failure.at("message"));
  }
  into["count"] = count;
  into["message"] = error_message(count, messages);
}

void merge_stop(Json& into, const Json& other) {
  const auto order = [](const Json& stop) {
    const auto reason = from_name<StopReason>(stop.at("reason").get<std::string>());
    return std::pair(-weight_of(reason.value_or(StopReason::requested)), stop.at("time").get<std::string>());
  };
  if (!other.is_null() && (into.is_null() || order(other) < order(into))) into = other;
}

void merge_status(Json& into, const Json& other) {
  // As among the ranks of one node.
  for (const Status status : {Status::failed, Status::running, Status::lost, Status::stopped}) {
    if (into != name_of(status) && other != name_of(status)) continue;
    into = name_of(status);
    return;
  }
}

/// A rescue's file is relative to the folder of its report.
void move_up(Json& report, const std::filesystem::path& folder) {
  for (Json& rescue : report["rescue"]) {
    if (rescue.at("file").is_string()) rescue["file"] = folder.filename() / rescue["file"].get<std::string>();
  }
}

void merge(Json& into, const Json& other) {
  merge_status(into["status"], other.at("status"));
  merge_stop(into["stop"], other.at("stop"));
  merge_error(into["error"], other.at("error"));
  into["updated"] = std::max(into["updated"], other.at("updated"));
  if (other.at("device_poisoned") == true) into["device_poisoned"] = true;
  if (into["exit_code"] == 0 && !other.at("exit_code").is_null()) into["exit_code"] = other["exit_code"];
  for (const Json& rank : other.at("ranks")) {
    if (rank.at("state") != name_of(RankState::remote)) into["ranks"].at(rank.at("rank").get<std::size_t>()) = rank;
  }
  for (const Json& finding : other.at("findings")) into["findings"].push_back(finding);
  sort_findings(into["findings"]);
  for (const Json& rescue : other.at("rescue")) into["rescue"].push_back(rescue);
  Json& warnings = into["diagnostics"];
  for (const Json& warning : other.at("diagnostics")) {
    const auto same = std::ranges::find_if(warnings, [&](const Json& one) {
      return one.at("subject") == warning.at("subject") && one.at("message") == warning.at("message");
    });
    if (same == warnings.end()) {
      warnings.push_back(warning);
    } else {
      (*same)["count"] = same->at("count").get<std::int64_t>() + warning.at("count").get<std::int64_t>();
    }
  }
}

}  // namespace

Checked<Json> read_merged_report(const std::filesystem::path& run_dir, std::optional<int> attempt) try {
  const auto folders = folders_with(run_dir, report_file);
  auto merged = read_report(folders.empty() ? run_dir : folders.front(), attempt);
  if (!merged || !merged->contains("node")) return merged;
  if (folders.front() != run_dir) move_up(*merged, folders.front());
  for (const std::filesystem::path& folder : std::span(folders).subspan(1)) {
    auto other = report_beside(*merged, folder, !attempt);
    if (!other) return other;
    if (other->is_null()) continue;
    move_up(*other, folder);
    merge(*merged, *other);
  }
  return merged;
} catch (const Json::exception& error) {
  return fail(Code::system, fmt::format("a node's report in {} is damaged: {}", run_dir.string(), error.what()));
}

}  // namespace sw
