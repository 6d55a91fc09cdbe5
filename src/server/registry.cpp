#include "server/registry.hpp"

#include <nlohmann/json.hpp>

namespace sw {

Result<std::shared_ptr<Run>> Registry::start(const std::string& name, const message::Hello& hello) {
  const Config& config = services_.config;
  const RunSettings settings = hello.settings.over(config.defaults);
  auto goals = complete_goals(settings.goals, settings.metrics);
  if (!goals) return pass_on(goals);
  auto attempt = start_attempt(config.dir / name, config.socket.value_or(""));
  if (!attempt) return pass_on(attempt);
  announce_(attempt->dir);
  std::erase_if(ended_, [&](const auto& ended) { return ended.first == name; });
  return std::make_shared<Run>(name, std::move(*attempt), hello, std::move(*goals), services_);
}

Result<std::optional<Registry::Admission>> Registry::admit(const message::Hello& hello, const Peer& peer) {
  const std::string name = name_or_default(hello.run);
  if (auto safe = check_run_name(name); !safe) return pass_on(safe);

  const std::scoped_lock lock(mutex_);
  auto entry = runs_.find(name);
  const auto claim = entry == runs_.end() ? Claim::next_attempt : entry->second.run->consider(hello);
  if (!claim) return pass_on(claim);
  if (*claim == Claim::ask_again) return std::nullopt;
  if (*claim == Claim::next_attempt) {
    if (hello.rank >= hello.world_size.value_or(1)) {
      return refuse(Refusal::bad_request, "rank is {}, but world_size is {}", hello.rank, hello.world_size.value_or(1));
    }
    if (entry != runs_.end()) {
      if (entry->second.run->activity() == Run::Activity::busy || entry->second.run.use_count() > 1)
        return std::nullopt;
      runs_.erase(entry);
    }
    auto run = start(name, hello);
    if (!run) return pass_on(run);
    entry = runs_.emplace(name, Entry{std::move(*run)}).first;
  }
  entry->second.quiet_since.reset();
  return Admission{entry->second.run, &entry->second.run->seat(hello, peer)};
}

std::shared_ptr<Run> Registry::find(const std::optional<std::string>& name) {
  const std::scoped_lock lock(mutex_);
  const auto entry = runs_.find(name_or_default(name));
  return entry == runs_.end() || entry->second.run->ended() ? nullptr : entry->second.run;
}

Result<std::string> Registry::stored_report(const std::optional<std::string>& name) const {
  const std::string run = name_or_default(name);
  if (auto safe = check_run_name(run); !safe) return pass_on(safe);
  const auto report = read_report(services_.config.dir / run);
  if (!report) return refuse(Refusal::bad_request, "there is no report of run \"{}\": {}", run, report.error().message);
  return dump(*report);
}

std::vector<RunGauges> Registry::gauges() {
  const std::scoped_lock lock(mutex_);
  std::vector<RunGauges> all;
  all.reserve(ended_.size() + runs_.size());
  for (const auto& [name, gauges] : ended_) all.push_back(gauges);
  for (auto& [name, entry] : runs_) all.push_back(entry.run->gauges());
  return all;
}

void Registry::remember(const std::string& name, Run& run) {
  constexpr std::size_t most_remembered = 32;
  if (!services_.config.prometheus) return;
  ended_.emplace_back(name, run.gauges());
  if (ended_.size() > most_remembered) ended_.pop_front();
}

void Registry::sweep(Instant now) {
  constexpr auto reconnect_window = std::chrono::minutes(1);
  const std::scoped_lock lock(mutex_);
  for (auto entry = runs_.begin(); entry != runs_.end();) {
    auto& [run, quiet_since] = entry->second;
    const Run::Activity activity = run->activity();
    if (activity != Run::Activity::busy && !quiet_since) quiet_since = now;
    // A run that is only waiting for its other ranks to start is kept, however long they take.
    const bool given_up = activity == Run::Activity::lost && now - *quiet_since >= reconnect_window;
    const bool done = activity == Run::Activity::over || given_up;
    if (done) remember(entry->first, *run);
    entry = done ? runs_.erase(entry) : std::next(entry);
  }
}

void Registry::close(RankState outcome_of_detached) {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, entry] : runs_) entry.run->close(outcome_of_detached);
  runs_.clear();
}

}  // namespace sw
