#include "client/journal.hpp"

namespace sw {

void Journal::logged(std::optional<std::int64_t> step) {
  const std::scoped_lock lock(mutex_);
  const auto [from, by] = clock_.log(step);
  if (by == 0) return;
  const auto correct = [from = from, by = by](std::int64_t& counted) { counted += counted >= from ? by : 0; };
  correct(updated_in_);
  for (Snapshot& snapshot : snapshots_) correct(snapshot.step);
  for (IndexNote& note : notes_) correct(note.step);
}

void Journal::start_at(std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  clock_ = StepClock(step);
  updated_in_ = step;
  if (!snapshots_.empty()) snapshots_.back().step = step;
}

std::uint64_t Journal::next_snapshot() {
  const std::scoped_lock lock(mutex_);
  return snapshots_.empty() ? 1 : snapshots_.back().number + 1;
}

std::uint64_t Journal::add(Snapshot snapshot, bool after_update, const Marks& marks) {
  snapshot.number = next_snapshot();
  const std::scoped_lock lock(mutex_);
  if (after_update) updated_in_ = clock_.step();
  snapshot.step = updated_in_;
  while (!snapshots_.empty() && snapshots_.front().number < marks.settled) snapshots_.pop_front();
  return snapshots_.emplace_back(std::move(snapshot)).number;
}

std::uint64_t Journal::add(IndexNote note, const Marks& marks) {
  const auto is_over = [&](const IndexNote& one) {
    return marks.notes.at(one.number % Marks::note_slots) >= Marks::left(one.number);
  };
  const std::scoped_lock lock(mutex_);
  note.number = ++note_count_;
  note.step = clock_.step();
  while (!notes_.empty() && (is_over(notes_.front()) || notes_.size() >= Marks::note_slots)) notes_.pop_front();
  return notes_.emplace_back(std::move(note)).number;
}

bool Journal::note_obstacle(const std::string& obstacle) {
  const std::scoped_lock lock(mutex_);
  if (!obstacle_.empty()) return false;
  obstacle_ = obstacle;
  return true;
}

Remains Journal::remains(const Marks& marks) {
  const std::scoped_lock lock(mutex_);
  Remains remains{.snapshots = {snapshots_.begin(), snapshots_.end()}, .obstacle = obstacle_};
  std::ranges::copy_if(notes_, std::back_inserter(remains.notes),
                       [&](const IndexNote& note) { return marks.is_inside(note.number); });
  return remains;
}

}  // namespace sw
