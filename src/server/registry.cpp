#include "server/registry.hpp"

#include <nlohmann/json.hpp>

#include "store/merged_report.hpp"
#include "store/node_folders.hpp"

namespace sw {

std::string Registry::name_for(const message::Hello& hello) const {
  // The time at which a sidecar started differs between nodes, and after a restart if it ended with its trainers.
  const bool date_differs = hello.node().count > 1 || services_.in_background;
  const bool from_launcher = !hello.run && !services_.config.named && date_differs && hello.launcher;
  return name_or_default(from_launcher ? hello.launcher->run_name : hello.run);
}

Result<std::shared_ptr<Run>> Registry::start(const Key& key, const message::Hello& hello) {
  const auto& [name, node] = key;
  const Config& config = services_.config;
  const RunSettings settings = hello.settings.over(config.defaults);
  auto goals = complete_goals(settings.goals, settings.metrics);
  if (!goals) return pass_on(goals);
  auto attempt = start_attempt(node_folder(config.dir / name, node), config.socket.value_or(""));
  if (!attempt) return pass_on(attempt);
  announce_(attempt->dir);
  std::erase_if(ended_, [&](const auto& ended) { return ended.first == key; });
  return std::make_shared<Run>(name, std::move(*attempt), hello, std::move(*goals), services_);
}

Result<std::optional<Registry::Admission>> Registry::admit(const message::Hello& hello, const Peer& peer) {
  const Key key{name_for(hello), hello.node().index};
  if (auto safe = check_run_name(key.first); !safe) return pass_on(safe);

  const std::scoped_lock lock(mutex_);
  auto entry = runs_.find(key);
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
    auto run = start(key, hello);
    if (!run) return pass_on(run);
    entry = runs_.emplace(key, Entry{std::move(*run)}).first;
  }
  entry->second.quiet_since.reset();
  return Admission{entry->second.run, &entry->second.run->seat(hello, peer)};
}

std::shared_ptr<Run> Registry::find(const std::optional<std::string>& name) {
  const std::scoped_lock lock(mutex_);
  const std::string wanted = name_or_default(name);
  for (auto entry = runs_.lower_bound({wanted, 0}); entry != runs_.end() && entry->first.first == wanted; ++entry) {
    if (!entry->second.run->ended()) return entry->second.run;
  }
  return nullptr;
}

std::shared_ptr<Run> Registry::find(const std::string& name, int node) {
  const std::scoped_lock lock(mutex_);
  const auto entry = runs_.find({name, node});
  return entry == runs_.end() ? nullptr : entry->second.run;
}

Result<std::string> Registry::stored_report(const std::optional<std::string>& name) const {
  const std::string run = name_or_default(name);
  if (auto safe = check_run_name(run); !safe) return pass_on(safe);
  const auto report = read_merged_report(services_.config.dir / run);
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

void Registry::remember(const Key& key, Run& run) {
  constexpr std::size_t most_remembered = 32;
  if (!services_.config.prometheus) return;
  ended_.emplace_back(key, run.gauges());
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

bool Registry::rescuing() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(runs_, [](const auto& entry) { return entry.second.run->rescuer().busy(); });
}

void Registry::close(RankState outcome_of_detached) {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, entry] : runs_) entry.run->close(outcome_of_detached);
  runs_.clear();
}

}  // namespace sw
