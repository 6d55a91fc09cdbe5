#include "store/curve_reader.hpp"

#include <nlohmann/json.hpp>

#include "store/node_folders.hpp"
#include "wire/json.hpp"

namespace sw {
namespace {

constexpr std::size_t buckets_held = 1024;
constexpr std::size_t recent_held = 2048;
constexpr std::size_t bytes_at_a_time = std::size_t{4} << 20U;
constexpr std::size_t cost_of_a_row = 128;

void add_steps_to(Trace& trace, std::int64_t attempt, std::span<const CurvePoint> points) {
  const auto [thinner, is_new] = trace.steps.try_emplace(attempt, buckets_held);
  thinner->second.add(points);
  trace.counts[points.back().rank] += std::ssize(points);
  if (attempt != trace.steps.rbegin()->first) return;
  if (is_new) trace.recent.clear();
  const auto tail = points.last(std::min(points.size(), recent_held));
  trace.recent.insert(trace.recent.end(), tail.begin(), tail.end());
  if (trace.recent.size() > 2 * recent_held) trace.recent.erase(trace.recent.begin(), trace.recent.end() - recent_held);
  trace.latest[points.back().rank] = points.back();
}

void add_epoch_to(Trace& trace, std::int64_t attempt, CurvePoint point, const Json& value) {
  trace.epoch_spans.widen(attempt, point.epoch, point.epoch);
  const auto number = number_from_json(value);
  if (!number) return;
  point.value = *number;
  trace.epochs.emplace_back(attempt, point);
}

}  // namespace

Checked<bool> CurveReader::catch_up(Instant deadline) {
  const auto paths = folders_with(run_dir_, database_file);
  for (const std::filesystem::path& path : paths) {
    try {
      if (!folders_.contains(path)) open_new_folder(path);
      if (!folders_.contains(path)) continue;
      Folder& folder = folders_.at(path);
      // Epoch values are over all nodes, so the other nodes hold only copies of the first's.
      while (!read_chunks(folder) || (path == paths.front() && !read_epochs(folder))) {
        if (steady_now() >= deadline) return false;
      }
    } catch (const SqliteError& error) {
      return fail_to_read(path, error);
    }
  }
  for (auto& [name, trace] : traces_) trace.open.clear();
  for (auto& [path, folder] : folders_) {
    try {
      read_open_points(folder);
    } catch (const SqliteError& error) {
      return fail_to_read(path, error);
    }
  }
  return true;
}

/// What later attempts hide must be known before the earlier ones are thinned.
void CurveReader::open_new_folder(const std::filesystem::path& path) {
  Folder folder{open_database(path, Sqlite::Mode::existing)};
  if (!has_table(folder.database, "attempts")) return;  // it is just being made
  if (folder.database.query_integer("SELECT count(*) FROM attempts") > 1) {
    Statement rows = folder.database.prepare(
        "SELECT series, attempt, min(lowest_step), max(highest_step) FROM chunks GROUP BY 1, 2 "
        "UNION ALL SELECT series, attempt, step, step FROM open_points");
    while (rows.step()) {
      series(folder, rows.integer(0)).second.step_spans.widen(rows.integer(1), rows.integer(2), rows.integer(3));
    }
  }
  folders_.emplace(path, std::move(folder));
}

Traces::value_type& CurveReader::series(Folder& folder, std::int64_t id) {
  if (const auto known = folder.series.find(id); known != folder.series.end()) return *known->second;
  Meanings meanings = read_meanings(folder.database);
  for (const StoredSeries& stored : read_series(folder.database)) {
    auto& named = *traces_.try_emplace({stored.split, stored.metric}).first;
    named.second.unit = meanings[stored.metric].unit;
    folder.series[stored.id] = &named;
  }
  if (!folder.series.contains(id)) throw SqliteError("some points belong to no series");
  return *folder.series[id];
}

std::span<const CurvePoint> CurveReader::shown(Trace& trace, std::int64_t attempt, int rank, std::string_view stored) {
  scratch_.clear();
  for_each_stored(stored,
                  [&](const StoredPoint& point) { scratch_.push_back({point.step, point.value, point.epoch, rank}); });
  if (scratch_.empty()) return {};
  const auto [lowest, highest] = std::ranges::minmax_element(scratch_, {}, &CurvePoint::step);
  trace.step_spans.widen(attempt, lowest->step, highest->step);
  if (trace.step_spans.hides_any(attempt, lowest->step, highest->step)) {
    std::erase_if(scratch_, [&](const CurvePoint& point) { return trace.step_spans.hides(attempt, point.step); });
  }
  return scratch_;
}

bool CurveReader::read_chunks(Folder& folder) {
  Statement rows =
      folder.database.prepare("SELECT id, series, attempt, rank, points FROM chunks WHERE id > ? ORDER BY id");
  rows.with(folder.last_chunk);
  for (std::size_t bytes = 0; bytes < bytes_at_a_time; bytes += rows.bytes(4).size() + cost_of_a_row) {
    if (!rows.step()) return true;
    Trace& trace = series(folder, rows.integer(1)).second;
    const auto points = shown(trace, rows.integer(2), static_cast<int>(rows.integer(3)), rows.bytes(4));
    if (!points.empty()) add_steps_to(trace, rows.integer(2), points);
    folder.last_chunk = rows.integer(0);
  }
  return false;
}

void CurveReader::read_open_points(Folder& folder) {
  Statement rows = folder.database.prepare("SELECT series, attempt, rank, point FROM open_points ORDER BY attempt");
  while (rows.step()) {
    Trace& trace = series(folder, rows.integer(0)).second;
    const std::int64_t attempt = rows.integer(1);
    for (const CurvePoint& point : shown(trace, attempt, static_cast<int>(rows.integer(2)), rows.bytes(3))) {
      trace.open.emplace_back(attempt, point);
      if (trace.steps.empty() || attempt >= trace.steps.rbegin()->first) trace.latest[point.rank] = point;
    }
  }
}

bool CurveReader::read_epochs(Folder& folder) {
  Statement rows = folder.database.prepare(
      "SELECT id, series, attempt, epoch, step, value, incomplete FROM epochs WHERE id > ? ORDER BY id");
  rows.with(folder.last_epoch);
  for (std::size_t bytes = 0; bytes < bytes_at_a_time; bytes += rows.bytes(5).size() + cost_of_a_row) {
    if (!rows.step()) return true;
    folder.last_epoch = rows.integer(0);
    auto& [name, trace] = series(folder, rows.integer(1));
    const CurvePoint place{.step = rows.integer(4), .epoch = rows.integer(3), .incomplete = !rows.is_null(6)};
    if (rows.bytes(5).starts_with('[')) {
      trace.array = rows.bytes(5);
      trace.array_place = place;
      continue;
    }
    const auto value = parse_json(rows.bytes(5), Source::own);
    if (!value) throw SqliteError("an epoch's value is damaged");
    add_epoch_to(trace, rows.integer(2), place, *value);
    if (!value->is_object()) continue;
    for (const auto& [part, number] : value->items()) {
      add_epoch_to(traces_[{name.first, name.second + "/" + part}], rows.integer(2), place, number);
    }
  }
  return false;
}

}  // namespace sw
