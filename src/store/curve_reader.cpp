#include "store/curve_reader.hpp"

#include <nlohmann/json.hpp>

#include "core/split.hpp"
#include "wire/json.hpp"

namespace sw {
namespace {

constexpr std::size_t recent_held = 2048;
constexpr std::size_t bytes_at_a_time = std::size_t{4} << 20U;
constexpr std::size_t cost_of_a_row = 128;

/// An attempt that only evaluates may log an early step late.
void note_latest(Trace& trace, const CurvePoint& point, const Lineage::Member& attempt) {
  CurvePoint& latest = trace.latest.try_emplace(point.rank, point).first->second;
  if (attempt.descent || attempt.of_version_1 || point.step >= latest.step) latest = point;
}

void add_steps_to(Trace& trace, std::span<const CurvePoint> points) {
  trace.steps.add(points);
  const auto tail = points.last(std::min(points.size(), recent_held));
  trace.recent.insert(trace.recent.end(), tail.begin(), tail.end());
  if (trace.recent.size() > 2 * recent_held) trace.recent.erase(trace.recent.begin(), trace.recent.end() - recent_held);
}

}  // namespace

/// Thinned points cannot be taken back, so then all is read again.
bool CurveReader::hides_what_was_read(std::vector<StoredFolder>& folders) const {
  return std::ranges::any_of(folders, [&](StoredFolder& folder) {
    const auto cursor = cursors_.find(folder.path);
    if (cursor == cursors_.end()) return false;
    if (cursor->second.lineage != folder.lineage) return true;
    const auto& members = folder.lineage.members();
    if (members.size() < 2 || members.rbegin()->second.descent) return false;
    return std::ranges::any_of(cursor->second.series, [&](const auto& entry) {
      return folder.lineage.hidden_steps(folder.database, entry.second.stored) != entry.second.hidden;
    });
  });
}

Checked<bool> CurveReader::catch_up(Instant deadline) {
  auto folders = open_folders(run_dir_, attempt_);
  if (!folders) return pass_on(folders);
  std::filesystem::path path = run_dir_;
  try {
    if (hides_what_was_read(*folders)) *this = CurveReader(run_dir_, attempt_);
    for (StoredFolder& folder : *folders) {
      Cursor& cursor = cursors_.try_emplace(path = folder.path, Cursor{folder.lineage}).first->second;
      while (!read_chunks(folder, cursor) || (folder.has_epoch_values && !read_epochs(folder, cursor))) {
        if (steady_now() >= deadline) return false;
      }
      if (folder.has_epoch_values) show_ends(folder.lineage);
    }
    for (auto& [name, trace] : traces_) trace.open.clear();
    for (StoredFolder& folder : *folders) read_open_points(folder, cursors_.at(path = folder.path));
  } catch (const SqliteError& error) {
    return fail_to_read(path, error);
  }
  return true;
}

CurveReader::Series& CurveReader::series(StoredFolder& folder, Cursor& cursor, std::int64_t id) {
  if (const auto known = cursor.series.find(id); known != cursor.series.end()) return known->second;
  Meanings meanings = read_meanings(folder.database);
  for (const StoredSeries& stored : read_series(folder.database)) {
    if (cursor.series.contains(stored.id)) continue;
    Trace& trace = traces_[{stored.split, stored.metric}];
    trace.unit = meanings[stored.metric].unit;
    for (const auto& [attempt, member] : folder.lineage.members()) {
      if (member.last_shown_step >= 0 && !trace.own_steps) {
        trace.own_steps = folder.lineage.has_own_steps(folder.database, stored, attempt);
      }
    }
    cursor.series[stored.id] = {stored, &trace, folder.lineage.hidden_steps(folder.database, stored)};
  }
  if (!cursor.series.contains(id)) throw SqliteError("some points belong to no series");
  return cursor.series[id];
}

/// The row has an attempt, a rank and points, from `column` on.
std::span<const CurvePoint> CurveReader::shown(const Series& series, const Lineage& lineage, const Statement& row,
                                               int column) {
  const std::int64_t attempt = row.integer(column);
  const auto rank = static_cast<int>(row.integer(column + 1));
  scratch_.clear();
  if (!lineage.members().contains(attempt)) return scratch_;
  const bool hides_some = series.hidden.hides_any({attempt, rank}, 0, INT64_MAX);
  for_each_stored(row.bytes(column + 2), [&](const StoredPoint& point) {
    const Position at =
        point.epoch >= 0 ? Position{point.step, point.epoch} : lineage.place(attempt, point.step, point.epoch);
    if (!hides_some || !series.hidden.hides({attempt, rank}, at.step))
      scratch_.push_back({at.step, point.value, at.epoch, rank});
  });
  if (!scratch_.empty()) note_latest(*series.trace, scratch_.back(), lineage.members().at(attempt));
  return scratch_;
}

bool CurveReader::read_chunks(StoredFolder& folder, Cursor& cursor) {
  Statement rows =
      folder.database.prepare("SELECT id, series, attempt, rank, points FROM chunks WHERE id > ? ORDER BY id");
  const std::int64_t after = cursor.last_chunk;
  rows.with(after);
  for (std::size_t bytes = 0; bytes < bytes_at_a_time; bytes += rows.bytes(4).size() + cost_of_a_row) {
    if (!rows.step()) return true;
    const Series& owner = series(folder, cursor, rows.integer(1));
    if (const auto points = shown(owner, folder.lineage, rows, 2); !points.empty()) add_steps_to(*owner.trace, points);
    cursor.last_chunk = rows.integer(0);
  }
  return false;
}

void CurveReader::read_open_points(StoredFolder& folder, Cursor& cursor) {
  Statement rows = folder.database.prepare("SELECT series, attempt, rank, point FROM open_points ORDER BY attempt");
  while (rows.step()) {
    const Series& owner = series(folder, cursor, rows.integer(0));
    const auto latest = owner.trace->latest;
    std::ranges::copy(shown(owner, folder.lineage, rows, 1), std::back_inserter(owner.trace->open));
    // What an earlier attempt left open is read after the later attempts' chunks, and is not the latest.
    for (const auto& [rank, point] : latest) {
      if (point.step > owner.trace->latest[rank].step) owner.trace->latest[rank] = point;
    }
  }
}

bool CurveReader::read_epochs(StoredFolder& folder, Cursor& cursor) {
  Statement rows = folder.database.prepare(
      "SELECT id, series, attempt, epoch, step, value, incomplete FROM epochs WHERE id > ? ORDER BY id");
  const std::int64_t after = cursor.last_epoch;
  rows.with(after);
  for (std::size_t bytes = 0; bytes < bytes_at_a_time; bytes += rows.bytes(5).size() + cost_of_a_row) {
    if (!rows.step()) return true;
    cursor.last_epoch = rows.integer(0);
    const StoredSeries& stored = series(folder, cursor, rows.integer(1)).stored;
    const std::int64_t attempt = rows.integer(2);
    const EndPlace place{attempt, folder.lineage.place(attempt, rows.integer(4), rows.integer(3)), !rows.is_null(6)};
    const auto add = [&](const std::string& metric, std::optional<double> number, std::string_view array = {}) {
      Ends& ends = ends_[{stored.split, metric}];
      // Arrays are large, so of each attempt only the last that it can show is kept.
      const bool follows = !ends.places.empty() && ends.places.back().attempt == attempt;
      const auto member = folder.lineage.members().find(attempt);
      if (member == folder.lineage.members().end()) return;
      const bool may_show = place.at.step <= member->second.last_shown_step;
      if (follows && may_show && !array.empty() && ends.places.back().at <= place.at) ends.values.back().second = {};
      ends.places.push_back(place);
      ends.values.emplace_back(number, may_show ? array : "");
      ends.changed = true;
    };
    if (rows.bytes(5).starts_with('[')) {
      add(stored.metric, std::nullopt, rows.bytes(5));
      continue;
    }
    const auto value = parse_json(rows.bytes(5), Source::own);
    if (!value) throw SqliteError("an epoch's value is damaged");
    add(stored.metric, number_from_json(*value));
    if (!value->is_object()) continue;
    for (const auto& [part, number] : value->items()) add(stored.metric + "/" + part, number_from_json(number));
  }
  return false;
}

void CurveReader::show_ends(const Lineage& lineage) {
  for (auto& [name, ends] : ends_) {
    if (!std::exchange(ends.changed, false)) continue;
    Trace& trace = traces_[name];
    trace.epochs.clear();
    for (const std::size_t i : lineage.shown_ends(ends.places, name.first == train_split)) {
      const auto& [number, array] = ends.values[i];
      const EndPlace& place = ends.places[i];
      const CurvePoint point{place.at.step, number.value_or(0), place.at.epoch, 0, place.incomplete};
      if (number) trace.epochs.push_back(point);
      if (!array.empty()) std::tie(trace.array, trace.array_place) = std::tie(array, point);
    }
  }
}

}  // namespace sw
