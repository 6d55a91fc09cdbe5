#include "server/run.hpp"

#include <nlohmann/json.hpp>

#include "core/split.hpp"
#include "pipeline/stages.hpp"
#include "server/error_file.hpp"
#include "wire/encode.hpp"

namespace sw {
namespace {

std::vector<MetricSpec> with_ignore_index(const RunSettings& settings) {
  std::vector<MetricSpec> metrics = settings.metrics;
  for (MetricSpec& metric : metrics) metric.ignore_index = metric.ignore_index.value_or(settings.ignore_index);
  return metrics;
}

std::map<std::string, SplitPosition> positions_for(const message::Hello& hello, PointWriter& points) {
  if (!hello.resume) return {};
  return points.positions_at(hello.resume->step).value_or(std::map<std::string, SplitPosition>());
}

Meanings meanings_of(const RunSettings& settings, const Goals& goals) {
  Meanings meanings;
  for (const MetricSpec& metric : settings.metrics) {
    meanings[metric.name] = {direction_of(metric.kind), std::string(unit_of(metric.kind))};
  }
  const auto note = [&](const Goal& goal) {
    if (goal.direction) meanings[goal.metric].direction = goal.direction;
  };
  if (goals.keep) note(goals.keep->goal);
  if (goals.early_stopping) note(goals.early_stopping->goal);
  return meanings;
}

}  // namespace

Run::Run(std::string name, Attempt attempt, const message::Hello& first, Goals goals, Services& services)
    : services_(services),
      attempt_(std::move(attempt)),
      settings_(first.settings.over(services.config.defaults)),
      metrics_(with_ignore_index(settings_)),
      diagnostics_(services.config.diagnostics, [this](const std::string& line) { say(line); }),
      context_{settings_,
               metrics_,
               services.config.deadlines,
               first.world_size.value_or(1),
               diagnostics_,
               attempt_.points,
               abandoned_,
               std::move(goals),
               attempt_.dir,
               first.resume,
               services.config.system_seconds,
               first.node()},
      resumed_positions_(positions_for(first, attempt_.points)),
      ledger_({.run = std::move(name),
               .attempt = attempt_.points.attempt(),
               .ranks = std::vector<RankReport>(world_size())},
              attempt_.dir, diagnostics_),
      dashboards_(services.config, attempt_.dir, ledger_, diagnostics_),
      launcher_restarts_(first.signal && first.launcher && first.launcher->will_restart),
      roster_(first),
      bus_(make_stages(context_), [this](Event& event) { settle(event); }) {
  attempt_.points.describe(first.resume, meanings_of(settings_, context_.goals));  // no event has been posted yet
}

RunGauges Run::gauges() {
  RunGauges gauges = dashboards_.gauges();
  gauges.backlog = bus_.backlog();
  return gauges;
}

Result<Claim> Run::consider(const message::Hello& hello) {
  const std::scoped_lock lock(mutex_);
  auto claim = roster_.consider(hello);
  if (const auto setting = hello.settings.contradicts(settings_); setting && claim == Claim::join) {
    return refuse(Refusal::conflict, "this hello's {} differ from those that the run started with", *setting);
  }
  return claim;
}

Seat& Run::seat(const message::Hello& hello, const Peer& peer) {
  const std::scoped_lock lock(mutex_);
  Seat& seat = roster_.seats()[hello.rank];
  if (seat.state == RankState::waiting) {
    seat.session = new_session();
    if (hello.resume) seat.counters = Counters(*hello.resume, resumed_positions_);
  }
  seat.state = RankState::running;
  seat.peer = peer;
  seat.listener = peer.outbox;
  seat.official = hello.ring;
  if (hello.launcher) seat.error_file = hello.launcher->error_file;
  if (hello.signal) seat.to_signal = peer.process;
  ledger_.with([&](Report& report) {
    RankReport& rank = report.ranks[hello.rank];
    rank.state = RankState::running;
    rank.process = peer.process->id();
    rank.host = host_name();
    report.config = hello.config.value_or(report.config);
  });
  if (stop_) tell_launcher(hello.rank, *stop_);
  if (stop_) enforce_stop(seat, *stop_);
  return seat;
}

std::string Run::hello_results(const Seat& seat) const {
  return dump({{"attempt", attempt_.points.attempt()},
               {"run", (context_.node.index == 0 ? dir() : dir().parent_path()).filename().string()},
               {"dir", dir().string()},
               {"session", seat.session},
               {"world_size", world_size()},
               {"metrics", Json::parse(settings_.metrics_json)}});
}

void Run::leave(int rank, event::RankChange change, std::shared_ptr<Ticket> ticket) {
  const std::scoped_lock lock(mutex_);
  Seat& seat = roster_.seats()[rank];
  const auto origin = [&] { return Origin{wall_now(), rank, ++seat.events}; };
  if (has_ended(change.state)) {
    for (const std::string& split : seat.counters.open_splits()) {
      if (change.state != RankState::finished) {
        bus_.post(
            {origin(), event::Gap{split, 0, fmt::format("rank {} was cut short: {}", rank, name_of(change.state))}});
      }
      event::Meet meet = seat.counters.end({split});
      meet.parting = true;
      bus_.post({origin(), std::move(meet)});
    }
  }
  if (change.state == RankState::failed && change.message && seat.error_file && !(stop_ && is_failure(stop_->reason))) {
    write_error_file(*seat.error_file, *change.message, !any_died_);
  }
  any_died_ |= change.state == RankState::failed || change.state == RankState::lost;
  seat.state = change.state;
  seat.peer.reset();
  bus_.post({origin(), std::move(change), std::move(ticket), true});
}

void Run::close(RankState outcome) {
  for (int rank = 0; rank < world_size(); ++rank) {
    const RankState state = roster_.seats()[rank].state;
    if (state == RankState::detached) leave(rank, {outcome}, nullptr);
    if (state == RankState::waiting) leave(rank, {RankState::lost}, nullptr);
  }
  nodes_.lose_all();
}

Run::Activity Run::activity() {
  const std::scoped_lock lock(mutex_);
  if (roster_.any(is_open) || rescuer_.busy() || !bus_.drained()) return Activity::busy;
  if (nodes_.linked() && !roster_.any([](RankState state) { return state == RankState::waiting; }))
    return Activity::busy;
  // Nobody can come back to a node whose link is closed, and a restart on another machine needs its folder.
  if (roster_.any([](RankState state) { return state == RankState::lost; }))
    return context_.node.relayed ? Activity::over : Activity::lost;
  return ended_ ? Activity::over : Activity::awaits_ranks;
}

void Run::record(const Failure& failure) {
  const bool is_new = ledger_.with([&](Report& report) { return report.error.add(failure); });
  if (failure.cause.poisons && is_new) nodes_.tell(failure);
  if (failure.cause.poisons || settings_.stop_on.contains(StopReason::any_failure)) {
    const auto reason = failure.cause.poisons ? StopReason::device_poisoned : StopReason::any_failure;
    stop({reason, failure.message(), failure.origin.rank, wall_now()});
  }
  if (is_new) diagnostics_.failure(failure.message());
}

void Run::stop(Stop stop) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  if (stop_ && weight_of(stop.reason) <= weight_of(stop_->reason)) return;
  stop_ = std::move(stop);
  ledger_.with([&](Report& report) { report.stop = stop_; });
  if (stop_->reason == StopReason::device_poisoned || stop_->reason == StopReason::stall) rescuer_.expect_remains();
  std::ignore = ledger_.save(Durability::visible);  // the barrier below tries again, and reports a failure
  nodes_.tell(*stop_);
  for (int rank = 0; rank < world_size(); ++rank) tell_launcher(rank, *stop_);
  for (Seat& seat : roster_.seats()) enforce_stop(seat, *stop_);
  if (is_failure(stop_->reason) && !launcher_restarts_) services_.supervisor.condemn_command(steady_now());
  if (stop_->reason == StopReason::device_poisoned) abandoned_ = true;
  bus_.post({.origin = {wall_now()}, .barrier = true});
}

void Run::tell_launcher(int rank, const Stop& stop) {
  const auto& file = roster_.seats()[rank].error_file;
  if (!file || !is_failure(stop.reason)) return;
  const std::string culprit = stop.rank ? fmt::format(" on rank {}", *stop.rank) : "";
  write_error_file(*file,
                   fmt::format("{}{}: {}\nThe report is {}\n", name_of(stop.reason), culprit, stop.message,
                               (dir() / report_file).string()),
                   stop.rank == rank);
}

void Run::enforce_stop(Seat& seat, const Stop& stop) {
  if (seat.listener) seat.listener->stop(stop);
  if (seat.to_signal && is_failure(stop.reason)) services_.supervisor.condemn(seat.to_signal, steady_now());
}

void Run::say(const std::string& line) {
  if (!services_.in_background) return print_to_stderr(line);
  const std::scoped_lock lock(mutex_);
  const auto seats = roster_.seats();
  const auto printer = std::ranges::find_if(seats, [](const Seat& seat) { return seat.official && seat.listener; });
  if (printer != seats.end()) printer->listener->send_now(diagnostic_line(line));
}

void Run::ask_if_gpus_are_busy() {
  const std::scoped_lock lock(mutex_);
  for (const Seat& seat : roster_.seats()) {
    if (seat.official && seat.listener) seat.listener->send_now("{\"type\":\"_is_gpu_busy\"}\n");
  }
}

void Run::settle(Event& event) {
  note_progress(event);
  progress_.take(event);
  inquest_.observe(event);
  for (const Finding& finding : event.findings) {
    ledger_.with([&](Report& report) { report.findings.push_back(finding); });
    const auto reason = from_name<StopReason>(finding.code);
    if (reason && settings_.stop_on.contains(*reason)) stop({*reason, finding.message, finding.rank, wall_now()});
  }
  for (const Failure& failure : event.failures) record(failure);
  if (event.reported) event.failures.insert(event.failures.begin(), *event.reported);
  for (Met& met : event.met) {
    if (met.early_stop) stop({StopReason::early_stopping, *met.early_stop, std::nullopt, wall_now()});
    if (!met.should_stop) met.should_stop = ledger_.with([](Report& report) { return report.stop.has_value(); });
  }
  nodes_.take(event);
  if (event.checkpoint) note_values(event);
  if (!ended_) dashboards_.take(event);
  if (event.checkpoint) save(event);
  answer(event);
}

void Run::note_progress(const Event& event) {
  const int rank = event.origin.rank;
  if (const auto* batch = std::get_if<Batch>(&event.body); batch && !event.withheld) {
    ledger_.with([&](Report& report) { report.ranks[rank].last_completed.note(batch->split, batch->step); });
  }
  const auto* change = std::get_if<event::RankChange>(&event.body);
  if (change == nullptr) return;
  const std::scoped_lock lock(mutex_);
  ledger_.with([&](Report& report) {
    report.ranks[rank].state = change->state;
    report.ranks[rank].message = change->message;
  });
  Seat& seat = roster_.seats()[rank];
  if (!seat.peer) seat.listener.reset();
  if (!has_ended(change->state) || !seat.to_signal) return;
  // A poisoned process is of no more use, but one that has ended its rank after another failure has obeyed.
  if (!stop_ || stop_->reason != StopReason::device_poisoned) services_.supervisor.pardon(*seat.to_signal);
  seat.to_signal.reset();
}

void Run::note_values(const Event& event) {
  ledger_.with([&](Report& report) {
    report.progress = progress_.at(event);
    for (const EpochValues& running : event.running_values) report.values[running.split] = running;
    for (const Met& met : event.met) {
      if (met.values && met.to_store) report.values[met.values->split] = *met.values;
    }
  });
}

void Run::save(Event& event) {
  if (ended_) return;  // the folder may be the next attempt's by now
  if (auto saved = ledger_.save(Durability::on_disk); !saved) {
    record(
        event.failures.emplace_back(Failure{event.origin, std::string(train_split), "store", {}, saved.error(), {}}));
  }
  // Before the last `end` is answered, so that whoever hears it can start the next attempt, with any sidecar.
  const auto all_ended = [](Report& report) {
    return std::ranges::all_of(
        report.ranks, [](const RankReport& rank) { return has_ended(rank.state) || rank.state == RankState::remote; });
  };
  if (rescuer_.busy() || nodes_.linked() || !ledger_.with(all_ended)) return;
  attempt_.lock.release();
  ended_ = true;
}

void Run::answer(const Event& event) {
  const auto complete = [](const Ticket& ticket, std::string results) {
    if (ticket.place) ticket.outbox->answer(*ticket.place, std::move(results));
  };
  if (event.ticket) {
    for (const Failure& failure : event.failures) event.ticket->outbox->note_failure(failure);
  }
  for (const Met& met : event.met) {
    const bool should_stop = met.should_stop.value_or(false);
    const std::string results =
        met.values ? split_results(*met.values, met.keeping, should_stop) : sync_stop_results(should_stop);
    for (const auto& ticket : met.tickets) complete(*ticket, results);
  }
  if (!event.ticket || std::holds_alternative<event::Meet>(event.body)) return;
  complete(*event.ticket, event.ticket->wants_report ? report_results(ledger_.text()) : event.ticket->results);
}

}  // namespace sw
