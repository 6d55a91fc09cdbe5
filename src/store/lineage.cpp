#include "store/lineage.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/limits.hpp"
#include "core/split.hpp"

namespace sw {
namespace {

std::int64_t last_step_kept_by(const Descent& descent) { return descent.starts_over ? -1 : descent.from.position.step; }

/// The ranks that had counted fewer batches than others at the split's last end up to `train_step`, and how many.
std::map<std::int64_t, std::int64_t> lower_split_steps(Sqlite& database, std::int64_t attempt, const std::string& split,
                                                       std::int64_t train_step) {
  std::map<std::int64_t, std::int64_t> steps;
  if (!has_table(database, "end_ranks")) return steps;
  Statement rows = database.prepare(
      "SELECT rank, split_step FROM end_ranks "
      "WHERE id = (SELECT max(id) FROM split_ends WHERE attempt = ? AND split = ? AND step <= ?)");
  for (rows.with(attempt, split, train_step); rows.step();)
    steps[rows.integer(0)] = std::min(rows.integer(1), limits::counter);
  return steps;
}

}  // namespace

Lineage::Lineage(Sqlite& database, std::int64_t last) {
  Statement attempts = database.prepare("SELECT attempt, started_ns FROM attempts WHERE attempt <= ?");
  for (attempts.with(last); attempts.step();) members_[attempts.integer(0)] = {attempts.integer(1), true};
  const auto for_each_row = [&](const char* table, const char* sql, auto take) {
    if (!has_table(database, table)) return;
    for (Statement row = database.prepare(sql); row.step();) {
      if (const auto member = members_.find(row.integer(0)); member != members_.end()) take(member->second, row);
    }
  };
  for_each_row("resumes", "SELECT attempt, step, epoch FROM resumes",
               [](Member& member, const Statement& row) { member.resume = {row.integer(1), row.integer(2)}; });
  for_each_row(
      "checkpoint_names", "SELECT attempt, named_by FROM checkpoint_names",
      [](Member& member, const Statement& row) { member.checkpoint_names = from_name<CheckpointNames>(row.bytes(1)); });
  for_each_row("descents", "SELECT attempt, nodes, has_epochs, starts_over, step, epoch, first_epoch FROM descents",
               [&](Member& member, const Statement& row) {
                 member.of_version_1 = false;
                 member.nodes = row.integer(1);
                 member.has_epochs = row.integer(2) != 0;
                 if (row.is_null(3)) return;
                 member.descent = {{{row.integer(4), row.integer(5)}}, row.integer(3) != 0, row.integer(6)};
                 first_epochs_.emplace(row.integer(6), row.integer(0));
               });

  std::int64_t last_shown_step = INT64_MAX;
  bool has_epochs = false;
  for (auto& [attempt, member] : members_ | std::views::reverse) {
    member.last_shown_step = last_shown_step;
    has_epochs = member.has_epochs |= has_epochs;
    if (!member.descent) continue;
    last_shown_step = std::min(last_shown_step, last_step_kept_by(*member.descent));
    has_epochs &= !member.descent->starts_over;
  }
}

void Lineage::descend_with(const Lineage& first, int node) {
  for (const auto& [number, later] : first.members_) {
    if (!later.descent || later.nodes > node) continue;
    for (auto& [attempt, member] : members_) {
      if (member.started_ns > later.started_ns) break;
      member.last_shown_step = std::min(member.last_shown_step, last_step_kept_by(*later.descent));
    }
  }
}

Position Lineage::place(std::int64_t attempt, std::int64_t step, std::int64_t packed_epoch) const {
  const auto [epoch, basis] = unpack_epoch(packed_epoch);
  const auto found = basis == Basis::known ? members_.end() : members_.find(attempt);
  if (found == members_.end()) return {step, epoch};
  const auto& [descent, has_epochs] = std::tie(found->second.descent, found->second.has_epochs);
  if (basis == Basis::counted_epoch) {
    if (!has_epochs || !descent) return {step, has_epochs ? 1 : epoch};
    return {step, descent->early_epoch_at(step)};
  }
  if (!descent) return {step, epoch};
  return {basis == Basis::untrained_step ? descent->from.position.step : step, descent->from.position.epoch};
}

bool Lineage::has_own_steps(Sqlite& database, const StoredSeries& series, std::int64_t attempt) const {
  if (series.split == train_split || series.split == system_split) return false;
  if (!members_.at(attempt).of_version_1) {
    return database.prepare("SELECT 1 FROM own_steps WHERE series = ? AND attempt = ?").with(series.id, attempt).step();
  }
  // Version 1 does not say. Steps that count batches have no gaps.
  return database
      .prepare(
          "SELECT 1 FROM chunks WHERE series = ? AND attempt = ? GROUP BY rank "
          "HAVING max(highest_step) - min(lowest_step) < sum(length(points)) / 32")
      .with(series.id, attempt)
      .step();
}

/// Leaves out those that the attempt hides by its descent.
NumberSet Lineage::steps_logged_again(Sqlite& database, std::int64_t series, std::int64_t attempt) const {
  const auto& descent = members_.at(attempt).descent;
  const std::int64_t last = descent ? last_step_kept_by(*descent) : INT64_MAX;
  NumberSet steps;
  Statement rows = database.prepare(
      "SELECT points FROM chunks WHERE series = ?1 AND attempt = ?2 AND lowest_step <= ?3 "
      "UNION ALL SELECT point FROM open_points WHERE series = ?1 AND attempt = ?2");
  for (rows.with(series, attempt, last); rows.step();) {
    for_each_stored(rows.bytes(0), [&](const StoredPoint& point) {
      const std::int64_t step = place(attempt, point.step, point.epoch).step;
      if (step <= last) steps += numbers_from(step, step);
    });
  }
  return steps;
}

HiddenSteps Lineage::hidden_steps(Sqlite& database, const StoredSeries& series) const {
  HiddenSteps hidden;
  const bool alone = database.query_integer("SELECT count(*) FROM attempts") == 1 && members_.size() == 1;
  if (alone && members_.begin()->second.last_shown_step == INT64_MAX) return hidden;

  std::map<std::int64_t, std::pair<std::int64_t, std::int64_t>> ranges;  // by attempt
  Statement rows = database.prepare(
      "SELECT attempt, min(lowest_step), max(highest_step) FROM chunks WHERE series = ?1 GROUP BY 1 "
      "UNION ALL SELECT attempt, step, step FROM open_points WHERE series = ?1");
  for (rows.with(series.id); rows.step();) {
    auto& [lowest, highest] = ranges.try_emplace(rows.integer(0), INT64_MAX, INT64_MIN).first->second;
    std::tie(lowest, highest) = std::pair(std::min(lowest, rows.integer(1)), std::max(highest, rows.integer(2)));
  }

  Statement last_end =
      database.prepare("SELECT max(split_step) FROM split_ends WHERE attempt = ? AND split = ? AND step <= ?");
  NumberSet logged_again;
  for (const auto& [attempt, range] : ranges | std::views::reverse) {
    const auto member = members_.find(attempt);
    std::int64_t last_shown = member == members_.end() ? -1 : member->second.last_shown_step;
    if (last_shown < 0) {
      hidden.hide({attempt, HiddenSteps::other_ranks}, NumberSet(numbers_from(-1)));
      continue;
    }
    const bool by_range = member->second.of_version_1;
    const bool own = (!by_range || last_shown < INT64_MAX) && has_own_steps(database, series, attempt);
    const std::int64_t train_step = last_shown;
    if (own && train_step < INT64_MAX) {  // batches go with the end that they led to
      for (last_end.with(attempt, series.split, train_step); last_end.step();) last_shown = last_end.integer(0);
    }
    NumberSet steps = logged_again & numbers_from(-1, range.second);
    if (last_shown < INT64_MAX) steps += numbers_from(last_shown + 1);
    if (own && train_step < INT64_MAX) {
      for (const auto& [rank, step] : lower_split_steps(database, attempt, series.split, train_step)) {
        hidden.hide({attempt, rank}, steps + numbers_from(step + 1));
      }
    }
    hidden.hide({attempt, HiddenSteps::other_ranks}, std::move(steps));
    if (by_range || own) {
      logged_again += numbers_from(range.first, range.second);
    } else if (attempt != ranges.begin()->first) {
      logged_again += steps_logged_again(database, series.id, attempt);
    }
  }
  return hidden;
}

/// True if the epoch was not over after all, since a later attempt went on with it.
bool Lineage::is_trained_on(const EndPlace& train_end) const {
  const auto [first, last] = first_epochs_.equal_range(train_end.at.epoch);
  return std::any_of(first, last, [&](const auto& entry) {
    return entry.second > train_end.attempt &&
           (train_end.incomplete || members_.at(entry.second).descent->from.position.step == train_end.at.step);
  });
}

std::vector<std::size_t> Lineage::shown_ends(std::span<const EndPlace> rows, bool of_train) const {
  std::vector<std::size_t> shown;
  NumberSet epochs_of_version_1;
  std::map<Position, bool> logged_again;  // with whether it was whole
  bool out_of_order = false;
  for (std::size_t end = rows.size(), start = end; end > 0; end = start) {
    while (start > 0 && rows[start - 1].attempt == rows[end - 1].attempt) --start;
    const auto member = members_.find(rows[start].attempt);
    if (member == members_.end()) continue;
    const std::size_t later = shown.size();
    for (std::size_t i = end; i-- > start;) {
      const EndPlace& row = rows[i];
      const auto again = logged_again.find(row.at);
      const bool replaced = again != logged_again.end() && (again->second || row.incomplete);
      if (replaced || row.at.step > member->second.last_shown_step || (of_train && is_trained_on(row))) continue;
      if (!boost::icl::contains(epochs_of_version_1, numbers_from(row.at.epoch, row.at.epoch))) shown.push_back(i);
    }
    if (later > 0 && later < shown.size() && !members_.at(rows[shown[later - 1]].attempt).of_version_1) {
      out_of_order |= rows[shown[later - 1]].at < rows[shown[later]].at;
    }
    const auto own = rows.subspan(start, end - start);
    if (member->second.of_version_1) {
      const auto [lowest, highest] = std::ranges::minmax(own, {}, [](const EndPlace& row) { return row.at.epoch; });
      epochs_of_version_1 += numbers_from(lowest.at.epoch, highest.at.epoch);
    } else if (start > 0) {
      for (const EndPlace& row : own) logged_again[row.at] |= !row.incomplete;
    }
  }
  std::ranges::reverse(shown);
  if (out_of_order) std::ranges::stable_sort(shown, {}, [&](std::size_t i) { return rows[i].at; });
  return shown;
}

}  // namespace sw
