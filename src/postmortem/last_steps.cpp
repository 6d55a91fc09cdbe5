#include "postmortem/last_steps.hpp"

#include "core/text.hpp"

namespace sw {

void LastSteps::take(Batch& batch) {
  constexpr std::size_t most_steps = 5;
  if (batch.scalars.empty()) return;
  if (steps_.size() == most_steps) steps_.pop_front();
  steps_.push_back({.split = batch.split, .step = batch.step, .scalars = std::move(batch.scalars)});
}

std::vector<Details> LastSteps::values() const {
  constexpr std::size_t most_scalars = 20;
  std::vector<Details> values;
  for (const Batch& batch : steps_) {
    for (const Scalar& scalar : std::span(batch.scalars).first(std::min(batch.scalars.size(), most_scalars))) {
      values.push_back(
          {{"split", batch.split}, {"step", batch.step.value_or(0)}, {"name", scalar.name}, {"value", scalar.value}});
    }
  }
  return values;
}

Finding lost_finding(int rank, const RankReport& report, const LastSteps& last_steps) {
  Finding finding{"lost",
                  "the trainer went without ending its run",
                  "Under `stepwatch run`, the report names the signal or the exit code.",
                  rank,
                  report.last_posted.step,
                  {{"last_values", last_steps.values()}}};
  if (report.state == RankState::lost) return finding;
  const std::string message = report.message.value_or("");
  const std::string summary = excerpt(message.substr(0, message.find('\n')), 300);
  finding.message = summary.empty() ? "the trainer failed" : "the trainer failed with " + summary;
  finding.advice = "Read the trainer's own output for the reason.";
  if (const std::size_t at = message.find("Traceback (most recent call last):"); at != std::string::npos) {
    finding.advice = "Read the traceback from its last line up.";
    finding.evidence.push_back({"traceback", message.substr(at)});
  }
  return finding;
}

}  // namespace sw
