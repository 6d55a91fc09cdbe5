#include "store/prometheus.hpp"

#include <cmath>

#include "store/numbers.hpp"
#include "wire/json.hpp"

namespace sw {
namespace {

std::string label(std::string_view name, std::string value) {
  mend_utf8(value);
  std::string text = fmt::format(",{}=\"", name);
  for (const char letter : value) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

/// One metric of Prometheus's. Its lines must stay together.
class Section {
 public:
  Section(std::string_view name, std::string_view help)
      : name_(fmt::format("stepwatch_{}", name)),
        text_(fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                          name.ends_with("_total") ? "counter" : "gauge")) {}

  template <class Number>
  void add(std::string_view labels, Number number) {
    const auto value = static_cast<double>(number);
    std::string shown = std::isnan(value) ? "NaN" : fmt::format("{}", value);
    if (std::isinf(value)) shown = value > 0 ? "+Inf" : "-Inf";
    text_ += fmt::format("{}{{{}}} {}\n", name_, labels.substr(1), shown);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

}  // namespace

std::string prometheus_text(std::span<const RunGauges> runs) {
  Section status("status", "1 for the status that the run has, and 0 for the others.");
  Section attempt("attempt", "The run's attempt, from 1.");
  Section poisoned("device_poisoned", "1 once a CUDA context of the run is poisoned.");
  Section failures("failures_total", "Failures in this attempt, repeats included.");
  Section backlog("backlog_events", "Events that the sidecar has taken and not yet processed.");
  Section dropped("dropped_events_total", "Batches that were logged and never reached the metrics.");
  Section step("step", "The last step that a rank has completed.");
  Section step_value("step_value", "A series' value at its latest step.");
  Section epoch_value("epoch_value", "A value at its split's last end or, before the first, so far.");
  Section complete("epoch_complete", "0 if one of a split's epoch values is not whole.");

  for (const RunGauges& gauges : runs) {
    const Report& report = gauges.report;
    const std::string run =
        label("run", report.run) + (report.node.count > 1 ? label("node_rank", std::to_string(report.node.index)) : "");
    for (const std::string_view name : names_of<Status>) {
      status.add(run + label("status", std::string(name)), name == name_of(report.status()));
    }
    attempt.add(run, report.attempt);
    poisoned.add(run, report.error.poisoned());
    failures.add(run, report.error.count() + report.error.omitted());
    backlog.add(run, gauges.backlog);
    dropped.add(run, gauges.dropped);
    for (std::size_t rank = 0; rank < report.ranks.size(); ++rank) {
      const auto& last = report.ranks[rank].last_completed.step;
      if (last) step.add(run + label("rank", std::to_string(rank)), *last);
    }
    for (const StepValues& latest : gauges.steps) {
      const std::string owner = run + label("split", latest.split) + label("rank", std::to_string(latest.rank));
      for (const auto& [name, value] : latest.values) step_value.add(owner + label("metric", name), value);
    }
    for (const auto& [split, epoch] : report.values) {
      const std::string owner = run + label("split", split);
      for (const auto& [name, value] : plain_numbers(epoch.values))
        epoch_value.add(owner + label("metric", name), value);
      complete.add(owner, epoch.complete);
    }
  }
  std::string text;
  for (const Section* section :
       {&status, &attempt, &poisoned, &failures, &backlog, &dropped, &step, &step_value, &epoch_value, &complete}) {
    text += section->text();
  }
  return text;
}

}  // namespace sw
