#include "postmortem/command_findings.hpp"

#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "postmortem/gpu_findings.hpp"
#include "wire/encode_findings.hpp"

namespace sw {
namespace {

std::string signal_name(int number) {
  const char* name = ::sigabbrev_np(number);
  return name ? fmt::format("SIG{}", name) : fmt::format("signal {}", number);
}

std::string advice_for_signal(int number) {
  if (number == SIGKILL)
    return "Usually the host ran out of memory, or a scheduler's limit was reached; see dmesg and the job's log.";
  if (number == SIGBUS)
    return "Usually /dev/shm or a mapped file ran out of room; give the data loader more shared memory.";
  if (number == SIGSEGV || number == SIGABRT || number == SIGILL || number == SIGFPE) {
    return "Native code crashed; with PYTHONFAULTHANDLER=1 the report shows the line of Python that called it.";
  }
  return "Something outside the trainer ended it; see the scheduler's log.";
}

/// Python's last line names the exception; its fault handler's first names the fault.
std::string gist_of(std::string_view traceback) {
  traceback.remove_suffix(1);
  return excerpt(traceback.starts_with("Fatal") ? traceback.substr(0, traceback.find('\n'))
                                                : traceback.substr(traceback.rfind('\n') + 1),
                 300);
}

/// For a finding that is about the command itself, and not about one of the ranks that it launched.
void describe_exit(Json& lost, const ExitStatus& exit, std::string_view traceback) {
  if (exit.signal != 0) {
    lost["message"] = fmt::format("the trainer was killed by {}", signal_name(exit.signal));
    lost["advice"] = advice_for_signal(exit.signal);
    return;
  }
  lost["message"] = fmt::format("the trainer exited with code {}{}", exit.code,
                                traceback.empty() ? "" : " after " + gist_of(traceback));
  lost["advice"] =
      traceback.empty() ? "Read the trainer's own output for the reason." : "Read the traceback from its last line up.";
}

bool has_finding(const Json& findings, std::string_view code) {
  return std::ranges::any_of(findings, [&](const Json& finding) { return finding.value("code", "") == code; });
}

void explain_exit(Json& report, const ExitStatus& exit, const std::string& traceback) {
  Json& findings = report["findings"];
  if (!has_finding(findings, "lost"))
    findings.push_back(encode(Finding{.code = "lost", .evidence = {{"last_values", std::vector<Details>()}}}));
  for (Json& lost : findings) {
    if (lost["code"] != "lost") continue;
    const bool said_why =
        lost["rank"].is_number() && !report["ranks"][lost["rank"].get<std::size_t>()]["message"].is_null();
    if (!said_why && report["ranks"].size() <= 1) describe_exit(lost, exit, traceback);
    if (!said_why && report["ranks"].size() > 1) {
      if (lost["rank"].is_null()) describe_exit(lost, exit, traceback);
      if (!lost["rank"].is_null())
        lost["advice"] = "The launcher's output names the signal or the exit code of each rank.";
    }
    lost["exit_code"] = exit.code;
    lost["signal"] = exit.signal == 0 ? Json() : Json(signal_name(exit.signal));
    if (!lost.contains("traceback") && !traceback.empty()) lost["traceback"] = traceback;
  }
  if (tells_of_no_memory(traceback) && !has_finding(findings, "out_of_memory")) {
    findings.push_back(
        encode(out_of_memory_finding(traceback.substr(traceback.rfind('\n', traceback.size() - 2) + 1), {}, {}, {})));
  }
}

}  // namespace

Json encode(const StderrScan& scan) {
  Json asserts = Json::array();
  for (const Finding& finding : scan.asserts()) asserts.push_back(encode(finding));
  return {{"asserts", std::move(asserts)}, {"traceback", scan.traceback()}};
}

void add_command_findings(Json& report, const ExitStatus& exit, const Json& scanned) {
  const bool poisoned = report["device_poisoned"] == true;
  if (!poisoned && report["status"] != "failed" && report["status"] != "lost") return;
  const Json failures = poisoned ? report["error"]["failures"] : Json::array();
  const auto poisoning =
      std::ranges::find_if(failures, [](const Json& one) { return one.value("device_poisoned", false); });
  for (Json finding : scanned.value("asserts", Json::array())) {
    if (poisoning != failures.end()) finding.update({{"rank", (*poisoning)["rank"]}, {"step", (*poisoning)["step"]}});
    report["findings"].push_back(std::move(finding));
  }
  // After a failure has stopped the run, the trainer's end is its effect.
  const auto reason =
      report["stop"].is_object() ? from_name<StopReason>(report["stop"].value("reason", "")) : std::nullopt;
  if (!reason || !is_failure(*reason)) explain_exit(report, exit, scanned.value("traceback", ""));
  sort_findings(report["findings"]);
}

}  // namespace sw
