// Reads a History from a database of any version.
#include <nlohmann/json.hpp>

#include "core/split.hpp"
#include "store/history.hpp"
#include "store/keep_record.hpp"
#include "store/lineage.hpp"
#include "wire/json.hpp"

namespace sw {

class HistoryReader {
 public:
  HistoryReader(Sqlite& database, std::int64_t last) : database_(database), lineage_(database, last) {}

  History read() {
    read_train_ranges();
    read_ends();
    for (const auto& [attempt, member] : lineage_.members()) add(attempt, member);
    std::erase_if(history_.ends_, [](const auto& entry) { return entry.second.empty(); });
    if (history_.last_step_) read_main_series();
    return std::move(history_);
  }

 private:
  using Range = std::pair<std::int64_t, std::int64_t>;

  void read_train_ranges() {
    Statement rows = database_.prepare(
        "SELECT attempt, min(lowest_step), max(highest_step) FROM chunks "
        "WHERE series IN (SELECT id FROM series WHERE split = 'train') GROUP BY 1 UNION ALL "
        "SELECT attempt, step, step FROM open_points WHERE series IN (SELECT id FROM series WHERE split = 'train')");
    while (rows.step()) {
      Range& range = train_ranges_.try_emplace(rows.integer(0), INT64_MAX, 0).first->second;
      range = {std::min(range.first, rows.integer(1)), std::max(range.second, rows.integer(2))};
    }
  }

  void read_main_series() {
    Statement rows = database_.prepare(
        "SELECT metric, (SELECT coalesce(sum(length(points)), 0) FROM chunks WHERE series = series.id AND attempt <= "
        "?) "
        "FROM series WHERE split = 'train' ORDER BY 2 DESC");
    const std::int64_t last = lineage_.members().rbegin()->first;
    std::int64_t most = 0;
    for (rows.with(last); rows.step() && rows.integer(1) >= most; most = rows.integer(1))
      history_.main_series_.emplace(rows.bytes(0));
  }

  void read_ends() {
    const std::string sql = fmt::format("SELECT id, attempt, split, epoch, step, split_step, {} ORDER BY id",
                                        has_table(database_, "end_details")
                                            ? "closes_epoch, keep FROM split_ends LEFT JOIN end_details USING (id)"
                                            : "NULL, NULL FROM split_ends");
    std::optional<Statement> of_ranks;
    if (has_table(database_, "end_ranks"))
      of_ranks.emplace(database_.prepare("SELECT rank, split_step FROM end_ranks WHERE id = ?"));
    for (Statement rows = database_.prepare(sql.c_str()); rows.step();) {
      const auto member = lineage_.members().find(rows.integer(1));
      if (member == lineage_.members().end()) continue;
      const auto [epoch, basis] = unpack_epoch(rows.integer(3));
      StoredEnd& end = ends_[member->first].emplace_back(StoredEnd{
          .id = rows.integer(0),
          .attempt = member->first,
          .split = std::string(rows.bytes(2)),
          .at = lineage_.place(member->first, rows.integer(4), rows.integer(3)),
          .as_told = {rows.integer(4), epoch},
          .split_step = rows.integer(5),
          .closes_epoch = rows.is_null(6) || rows.integer(6) != 0,
          .counted = basis == Basis::counted_epoch && !member->second.has_epochs,
          .baseline = basis >= Basis::untrained && member->second.descent,
      });
      if (!rows.is_null(7)) end.keep = decode_keep_record(rows.bytes(7));
      if (!of_ranks) continue;
      for (of_ranks->with(end.id); of_ranks->step();)
        end.lower_split_steps[of_ranks->integer(0)] = of_ranks->integer(1);
    }
  }

  void find_late_ends(std::vector<StoredEnd>& ends, const std::optional<Descent>& descent) const {
    std::map<std::string, Position> furthest;  // by split, since the attempt began to train
    for (StoredEnd& end : ends) {
      if (!descent || (!descent->starts_over && end.at.step <= descent->from.position.step)) {
        end.late = end.at.step < history_.last_step_;
        continue;
      }
      Position& at = furthest[end.split];
      end.late = end.at.step < at.step && end.at.epoch <= at.epoch;
      if (!end.late) at = end.at;
    }
  }

  /// Version 1 stored no descent, and did not say which ends were the trainer's own.
  std::optional<Descent> infer_for_version_1(std::int64_t attempt, const Lineage::Member& member) {
    std::vector<StoredEnd>& ends = ends_[attempt];
    const bool trained = train_ranges_.contains(attempt);
    const auto count = [&](std::string_view split) { return std::ranges::count(ends, split, &StoredEnd::split); };
    const bool never_ended = count(train_split) == 1 && count("valid") > 1;
    StoredEnd* last_of_train = nullptr;
    for (StoredEnd& end : ends) {
      if (end.split == train_split) last_of_train = &end;
      end.baseline = trained && !member.resume && end.at.step == 0 && end.split != train_split;
      if (!trained && end.at.step == 0) end.at.step = end.as_told.step = std::max<std::int64_t>(end.at.epoch - 1, 0);
    }
    if (last_of_train != nullptr) {
      Statement cut_short = database_.prepare(
          "SELECT 1 FROM epochs WHERE series IN (SELECT id FROM series WHERE split = 'train') AND attempt = ? "
          "AND epoch = ? AND incomplete LIKE '%was cut short%'");
      last_of_train->closes_epoch = !never_ended && !cut_short.with(attempt, last_of_train->at.epoch).step();
    }
    if (!trained) return std::nullopt;
    const auto from = member.resume && member.resume->step > 0
                          ? StartingPoint{*member.resume, member.resume->epoch, false, true}
                          : history_.locate_first_batch(train_ranges_[attempt].first, std::nullopt);
    return Descent{from.value_or(StartingPoint()), !from};
  }

  void add(std::int64_t attempt, const Lineage::Member& member) {
    const auto descent = member.of_version_1 ? infer_for_version_1(attempt, member) : member.descent;
    History::Stretch stretch{.ends = std::move(ends_[attempt])};
    if (!member.of_version_1) find_late_ends(stretch.ends, descent);
    if (descent) {
      stretch.goes_on_from = {descent->from.position, descent->from.position.epoch, false, true};
      if (descent->starts_over) history_ = {};
    } else if (!history_.last_step_ && !stretch.ends.empty()) {  // in a run where nothing trains, ends are the line
      if (member.resume) stretch.goes_on_from = {*member.resume, member.resume->epoch, false, false};
      if (!member.resume) history_ = {};
    } else if (!member.resume) {  // nobody knows which weights these scored
      std::erase_if(stretch.ends, [](const StoredEnd& end) { return end.as_told.step == 0; });
    }
    if (member.checkpoint_names) history_.checkpoint_names_ = member.checkpoint_names;
    if (stretch.goes_on_from) leave_behind(*stretch.goes_on_from);
    if (descent) note_training(attempt, *descent, member);
    for (const StoredEnd& end : stretch.ends) add(end);
    history_.stretches_.push_back(std::move(stretch));
  }

  void leave_behind(const StartingPoint& point) {
    for (auto& [split, ends] : history_.ends_) {
      while (!ends.empty() && !History::leads_to(ends.back().at, point)) ends.pop_back();
    }
  }

  void note_training(std::int64_t attempt, const Descent& descent, const Lineage::Member& member) {
    const std::int64_t from = descent.from.position.step;
    const bool had_trained = history_.last_step_.has_value();
    const Range range = train_ranges_.try_emplace(attempt, from, from).first->second;
    history_.first_step_ = std::min(history_.first_step_.value_or(INT64_MAX), range.first);
    history_.last_step_ = range.second;
    history_.has_epochs_ |= member.has_epochs && !member.of_version_1;
    std::vector<StoredEnd>& ends = history_.ends_[std::string(train_split)];
    const bool goes_on = !ends.empty() && ends.back().at.epoch == descent.first_epoch && !member.of_version_1;
    if (goes_on && (!ends.back().closes_epoch || ends.back().at.step == from)) ends.pop_back();
    // It has begun the next epoch, so one whose end was never stored is over.
    const Position over{from, descent.first_epoch - 1};
    if (member.has_epochs && !ends.empty() && ends.back().at == over) ends.back().closes_epoch = true;
    if (had_trained && member.has_epochs && over.epoch > (ends.empty() ? 0 : ends.back().at.epoch)) {
      ends.push_back(
          {.attempt = attempt, .split = std::string(train_split), .at = over, .as_told = over, .split_step = from});
    }
  }

  void add(const StoredEnd& end) {
    history_.has_epochs_ |= end.split == train_split && end.closes_epoch;
    std::vector<StoredEnd>& ends = history_.ends_[end.split];
    const auto place =
        std::ranges::upper_bound(ends, end.at.step, {}, [](const StoredEnd& one) { return one.at.step; });
    const bool again =
        place != ends.begin() && std::prev(place)->attempt != end.attempt && std::prev(place)->at == end.at;
    if (!again) {
      ends.insert(place, end);
    } else if (end.closes_epoch && !(end.late && std::prev(place)->closes_epoch)) {
      *std::prev(place) = end;
    } else if (end.closes_epoch) {
      std::prev(place)->split_step = std::max(std::prev(place)->split_step, end.split_step);
    }
  }

  Sqlite& database_;
  Lineage lineage_;
  std::map<std::int64_t, Range> train_ranges_;           // by attempt
  std::map<std::int64_t, std::vector<StoredEnd>> ends_;  // the same
  History history_;
};

Checked<History> History::read(const std::filesystem::path& run_dir, std::int64_t last) try {
  if (std::error_code ignored; !std::filesystem::exists(run_dir / database_file, ignored)) return History();
  Sqlite database = open_database(run_dir, Sqlite::Mode::existing);
  return has_table(database, "attempts") ? HistoryReader(database, last).read() : History();
} catch (const SqliteError& error) {
  return fail_to_read(run_dir, error);
}

Checked<std::map<std::int64_t, EpochScore>> read_scores(const std::filesystem::path& run_dir, const History& history,
                                                        const Goal& goal) try {
  std::map<std::int64_t, EpochScore> scores;
  if (history.stretches().empty()) return scores;
  Sqlite database = open_database(run_dir, Sqlite::Mode::existing);
  // A value's row has no link to its end. Both are in order, and an end without a value has no row.
  Statement ends = database.prepare("SELECT id, attempt, epoch, step FROM split_ends WHERE split = ? ORDER BY id");
  Statement values = database.prepare(
      "SELECT attempt, epoch, step, value, incomplete FROM epochs "
      "WHERE series = (SELECT id FROM series WHERE split = ? AND metric = ?) ORDER BY attempt, id");
  bool has_value = values.with(goal.split, goal.metric).step();
  for (ends.with(goal.split); ends.step();) {
    EpochScore& score = scores[ends.integer(0)];
    const auto place = [](const Statement& row, int first) {
      return std::tuple(row.integer(first), row.integer(first + 1), row.integer(first + 2));
    };
    if (!has_value || place(values, 0) != place(ends, 1)) continue;
    score.value = number_from_json(parse_json(values.bytes(3), Source::own).value_or(Json()));
    score.complete = values.is_null(4);
    score.approximate = values.bytes(4).starts_with(approximate_prefix);
    score.finite = std::isfinite(score.value.value_or(0));
    has_value = values.step();
  }
  return scores;
} catch (const SqliteError& error) {
  return fail_to_read(run_dir, error);
}

}  // namespace sw
