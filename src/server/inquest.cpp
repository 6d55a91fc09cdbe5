#include "server/inquest.hpp"

#include "cuda/driver.hpp"
#include "postmortem/gpu_findings.hpp"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr auto poll_gpus_every = 500ms;
constexpr auto time_to_answer = 150ms;

bool has_failed(const Report& report) { return report.stop && is_failure(report.stop->reason); }

}  // namespace

void Inquest::observe(Event& event) {
  if (auto* batch = std::get_if<Batch>(&event.body)) {
    ranks_[event.origin.rank].last_steps.take(*batch);
    stall_watch_.note_batch(event.now);
    note_progress(event);
  } else if (const auto* change = std::get_if<event::RankChange>(&event.body)) {
    observe_change(event, *change);
  } else if (std::holds_alternative<event::Mark>(event.body)) {
    look_for_stall(event);
  } else {
    const auto* meet = std::get_if<event::Meet>(&event.body);
    ranks_[event.origin.rank].waits = meet != nullptr && meet->asked();
    stall_watch_.note_activity(event.now);
    note_progress(event);
  }
  if (!event.met.empty()) {
    for (Rank& rank : ranks_) rank.waits = false;
  }
  if (const auto* cuda = event.reported ? event.reported->cause.find<std::int64_t>("cuda") : nullptr) {
    if (*cuda == cuda::out_of_memory) note_no_memory(event, event.reported->cause.message);
  }
  if (event.barrier || event.now >= next_poll_) {
    next_poll_ = event.now + poll_gpus_every;
    event.checkpoint |= gpus_.poll();
  }
}

void Inquest::observe_change(Event& event, const event::RankChange& change) {
  const int rank = event.origin.rank;
  stall_watch_.note_activity(event.now);
  if (change.state == RankState::finished) note_progress(event);
  if (change.state == RankState::failed && tells_of_no_memory(change.message.value_or(""))) {
    note_no_memory(event, change.message->substr(0, change.message->find('\n')));
  }
  ledger_.with([&](Report& report) {
    std::erase_if(report.findings, [&](const Finding& one) { return one.code == "lost" && one.rank == rank; });
    // After a failure has stopped the run, a trainer's end is its effect.
    const bool died = change.state == RankState::lost || change.state == RankState::failed;
    if (died && report.ranks[rank].process && !has_failed(report)) {
      event.findings.push_back(lost_finding(rank, report.ranks[rank], ranks_[rank].last_steps));
    }
  });
}

void Inquest::note_no_memory(Event& event, std::string_view error) {
  const int rank = event.origin.rank;
  if (std::exchange(ranks_[rank].out_of_memory, true)) return;
  const auto step = event.reported ? event.reported->step : ledger_.with([&](Report& report) {
    return std::optional(report.ranks[rank].last_posted.step.value_or(0) + 1);
  });
  event.findings.push_back(out_of_memory_finding(error, gpus_.memory_use(rank), rank, step));
}

void Inquest::note_progress(Event& event) {
  asked_.reset();
  if (!std::exchange(stalled_, false)) return;
  ledger_.with([](Report& report) {
    const auto stall = std::ranges::find(report.findings, name_of(StopReason::stall), &Finding::code);
    if (stall == report.findings.end() || has_failed(report)) return;
    stall->message += ", and then went on";
    stall->evidence.push_back({"recovered", true});
  });
  event.checkpoint = true;
}

void Inquest::look_for_stall(Event& event) {
  const auto idle = stalled_ ? std::nullopt : stall_watch_.overdue(event.now);
  if (!idle) return;
  if (!asked_) {
    for (Rank& rank : ranks_) rank.stream_busy = false;
    ask_clients_();
    asked_ = event.now;
  }
  if (event.now < *asked_ + time_to_answer) return;
  std::vector<StalledRank> connected;
  ledger_.with([&](Report& report) {
    for (int rank = 0; rank < std::ssize(ranks_) && !has_failed(report); ++rank) {
      if (report.ranks[rank].state != RankState::running) continue;
      const Rank& seen = ranks_[rank];
      connected.push_back(
          {rank, report.ranks[rank].last_completed.step, seen.ring_blocked || seen.stream_busy, seen.waits});
    }
    // Only the latest stall is kept.
    if (!connected.empty())
      std::erase_if(report.findings, [](const Finding& one) { return one.code == name_of(StopReason::stall); });
  });
  if (connected.empty()) return;
  stalled_ = true;
  event.findings.push_back(stall_finding(connected, *idle, stall_watch_.learned()));
  ledger_.diagnostics().warn("stall", event.findings.back().message);
  event.checkpoint = true;
}

}  // namespace sw
