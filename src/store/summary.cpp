#include "store/summary.hpp"

#include <nlohmann/json.hpp>

#include "core/goals.hpp"
#include "core/split.hpp"
#include "store/digest_reader.hpp"
#include "store/node_folders.hpp"
#include "store/point_reader.hpp"
#include "wire/value_json.hpp"

namespace sw {
namespace {

struct Extremes {
  std::optional<Point> last;
  std::optional<Point> lowest;
  std::optional<Point> highest;

  /// Only a whole value that is a number can be an extreme.
  void consider(const Point& point) {
    const auto* number = std::get_if<double>(&point.value);
    if (number == nullptr || std::isnan(*number) || point.incomplete) return;
    if (!lowest || *number < std::get<double>(lowest->value)) lowest = point;
    if (!highest || *number > std::get<double>(highest->value)) highest = point;
  }
};

struct SummaryRow {
  Extremes steps;
  Extremes epochs;
  std::optional<Direction> direction;
  std::string unit;
};

/// Rows sort as a run goes: train, valid, the tests, and then the system's.
using RowKey = std::tuple<int, std::string, std::string>;

RowKey key_of(const std::string& split, const std::string& metric) {
  const int place = split == train_split ? 0 : split == "valid" ? 1 : split == system_split ? 3 : 2;
  return {place, split, metric};
}

void add_steps(Extremes& steps, const std::map<DigestReader::Strand, Digest>& strands) {
  std::optional<Point> last;
  std::int64_t last_attempt = 0;
  for (const auto& [strand, digest] : strands) {
    if (digest.count == 0) continue;
    const auto point = [rank = static_cast<int>(strand.second)](const StoredPoint& stored) {
      return Point{.rank = rank, .epoch = stored.epoch, .step = stored.step, .value = stored.value};
    };
    steps.consider(point(digest.lowest));
    steps.consider(point(digest.highest));
    if (!last || strand.first > last_attempt || digest.last.step > last->step) last = point(digest.last);
    last_attempt = strand.first;
  }
  if (!steps.last) steps.last = last;  // the first node's
}

void add_folder(std::map<RowKey, SummaryRow>& rows, const std::filesystem::path& folder, bool with_epochs) {
  Sqlite database = open_database(folder, Sqlite::Mode::existing);
  const auto meanings = read_meanings(database);
  DigestReader digests(database);
  for (const StoredSeries& series : read_series(database)) {
    SummaryRow& row = rows[key_of(series.split, series.metric)];
    if (const auto meaning = meanings.find(series.metric); meaning != meanings.end()) {
      row.direction = meaning->second.direction;
      row.unit = meaning->second.unit;
    } else {
      row.direction = direction_of_name(series.metric);
    }
    add_steps(row.steps, digests.read(series.id));
    if (!with_epochs) continue;
    for (const Point& point : read_epochs(database, series.id)) {
      row.epochs.consider(point);
      row.epochs.last = point;
    }
  }
}

Json encode_point(const std::optional<Point>& point) {
  if (!point) return nullptr;
  Json json{{"value", encode(point->value)}, {"epoch", point->epoch}, {"step", point->step}};
  if (point->rank) json["rank"] = *point->rank;
  if (point->incomplete) json["incomplete"] = *point->incomplete;
  return json;
}

Json encode_row(const RowKey& key, const SummaryRow& row, Scope scope) {
  const Extremes& extremes = scope == Scope::step ? row.steps : row.epochs;
  const auto& best = row.direction == Direction::max ? extremes.highest : extremes.lowest;
  return {{"split", std::get<1>(key)},
          {"metric", std::get<2>(key)},
          {"scope", name_of(scope)},
          {"direction", row.direction ? Json(name_of(*row.direction)) : Json()},
          {"unit", row.unit.empty() ? Json() : Json(row.unit)},
          {"last", encode_point(extremes.last)},
          {"best", row.direction ? encode_point(best) : Json()},
          {"lowest", encode_point(extremes.lowest)},
          {"highest", encode_point(extremes.highest)}};
}

}  // namespace

Checked<Json> summarise(const std::filesystem::path& run_dir) {
  std::map<RowKey, SummaryRow> rows;
  const auto folders = folders_with(run_dir, database_file);
  for (const std::filesystem::path& folder : folders) {
    try {
      add_folder(rows, folder, folder == folders.front());
    } catch (const SqliteError& error) {
      return fail_to_read(folder, error);
    }
  }
  Json all = Json::array();
  for (const auto& [key, row] : rows) {
    if (row.epochs.last) all.push_back(encode_row(key, row, Scope::epoch));
    if (row.steps.last) all.push_back(encode_row(key, row, Scope::step));
  }
  return all;
}

}  // namespace sw
