// Metrics: keeps a tally for each rank and split, and merges them when a split ends.
#include <set>

#include "pipeline/meetings.hpp"
#include "pipeline/stages.hpp"

namespace sw {
namespace {

class Metrics final : public Processor {
 public:
  explicit Metrics(const RunContext& run)
      : run_(run), meetings_(run.world_size, Seconds(run.deadlines.end_split_seconds)) {}

  void process(Event& event) override {
    const int rank = event.origin.rank;
    std::visit(Overloaded{
                   [&](const Batch& batch) { add(event, batch); },
                   [&](const event::Gap& gap) { tally(gap.split, rank).note_missing({}, gap.count, gap.reason); },
                   [&](const event::Meet& meet) { join(event, meet); },
                   [&](const event::RankChange& change) { meetings_.set_state(rank, change.state); },
                   [](const event::Mark&) {},
               },
               event.body);
    if (!std::holds_alternative<Batch>(event.body) || event.checkpoint) {
      for (Meeting& meeting : meetings_.take_finished(event.now, run_.abandoned)) conclude(event, meeting);
    }
    if (event.checkpoint) show_progress(event);
  }

 private:
  Tally& tally(const std::string& split, int rank) {
    return tallies_.try_emplace({split, rank}, run_.metrics, split, rank).first->second;
  }

  void add(Event& event, const Batch& batch) {
    Tally& state = tally(batch.split, event.origin.rank);
    if (!event.withheld) state.add(event, batch);
    for (const Failure& failure : event.failures) {
      if (failure.metric && failure.metric->starts_with("expect:")) continue;  // a breach leaves nothing out
      state.note_missing(
          failure.metric, 1,
          fmt::format("rank {}, step {}: {}", event.origin.rank, batch.step.value_or(0), failure.cause.message));
    }
  }

  std::optional<Tally> take(Event& event, const std::string& split, int rank) {
    auto node = tallies_.extract({split, rank});
    if (!node) return std::nullopt;
    node.mapped().close_step(event.closed_steps);
    return std::move(node.mapped());
  }

  void join(Event& event, const event::Meet& meet) {
    const int rank = event.origin.rank;
    meetings_.join(rank, meet, meet.split ? take(event, *meet.split, rank) : std::nullopt, event.ticket, event.now);
  }

  void conclude(Event& event, Meeting& meeting) {
    Met& met = event.met.emplace_back(
        Met{.to_store = !meeting.late, .tickets = std::move(meeting.tickets), .to_judge = !meeting.terms.parting});
    event.checkpoint = true;
    const auto& split = meeting.terms.split;
    if (!split) return;
    for (const int rank : meeting.lost) meeting.present.emplace(rank, take(event, *split, rank));
    Tally all(run_.metrics, *split, 0);
    for (const auto& [rank, share] : meeting.present) {
      if (share) all.merge(*share);
    }
    EpochValues& values = met.values.emplace(all.total(meeting.missing));
    values.epoch = meeting.terms.epoch;
    values.step = meeting.terms.train_step;
    values.split_step = meeting.terms.split_step;
    values.time = event.origin.time;
    ended_.insert(*split);
  }

  void show_progress(Event& event) const {
    std::map<std::string, Tally> so_far;
    for (const auto& [owner, state] : tallies_) {
      if (auto step = state.open_step()) event.open_steps.push_back(std::move(*step));
      if (ended_.contains(owner.first)) continue;
      so_far.try_emplace(owner.first, run_.metrics, owner.first, 0).first->second.merge(state);
    }
    for (const auto& [split, all] : so_far) event.running_values.push_back(all.total({}));
  }

  RunContext run_;
  Meetings meetings_;
  std::map<std::pair<std::string, int>, Tally> tallies_;  // by split and rank
  std::set<std::string> ended_;
};

}  // namespace

std::unique_ptr<Processor> make_metrics(const RunContext& run) { return std::make_unique<Metrics>(run); }

}  // namespace sw
