#include "store/point_reader.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

#include "store/schema.hpp"
#include "wire/encode.hpp"

namespace sw {
namespace {

/// The steps or epochs that one attempt covers in one series.
struct Span {
  std::int64_t attempt;
  std::int64_t lowest;
  std::int64_t highest;
};

/// One rank's step points in one attempt.
struct Strand {
  std::int64_t last_chunk = 0;
  std::string open_point;
};

class SeriesReader {
 public:
  SeriesReader(Sqlite& database, std::int64_t series, Point point, const std::function<void(const Point&)>& visit)
      : database_(database), series_(series), point_(std::move(point)), visit_(visit) {}

  void read_steps() {
    std::map<std::pair<std::int64_t, std::int64_t>, Strand> strands;  // by attempt and rank
    // One snapshot, or a step that closes meanwhile would be seen both open and in its chunk.
    database_.transaction([&] {
      load_spans(
          "SELECT attempt, min(low), max(high) FROM (SELECT attempt, lowest_step AS low, highest_step AS high FROM "
          "chunks WHERE series = ?1 UNION ALL SELECT attempt, step, step FROM open_points WHERE series = ?1) GROUP BY "
          "1");
      Statement chunks = database_.prepare("SELECT attempt, rank, max(id) FROM chunks WHERE series = ? GROUP BY 1, 2");
      for (chunks.with(series_); chunks.step();) {
        strands[{chunks.integer(0), chunks.integer(1)}].last_chunk = chunks.integer(2);
      }
      Statement open = database_.prepare("SELECT attempt, rank, point FROM open_points WHERE series = ?");
      for (open.with(series_); open.step();) strands[{open.integer(0), open.integer(1)}].open_point = open.bytes(2);
    });

    Statement next = database_.prepare(
        "SELECT id, points FROM chunks WHERE series = ? AND attempt = ? AND rank = ? AND id > ? ORDER BY id LIMIT 1");
    for (const auto& [owner, strand] : strands) {
      const auto [attempt, rank] = owner;
      point_.rank = static_cast<int>(rank);
      for (std::int64_t id = 0; id < strand.last_chunk && next.with(series_, attempt, rank, id).step();) {
        id = next.integer(0);
        const std::string points(next.bytes(1));
        next.with();  // ends the read, and with it the lock
        visit_steps(attempt, points);
      }
      visit_steps(attempt, strand.open_point);
    }
  }

  void read_epochs() {
    load_spans("SELECT attempt, min(epoch), max(epoch) FROM epochs WHERE series = ? GROUP BY 1");
    point_.rank.reset();
    std::vector<Point> points;
    Statement rows = database_.prepare(
        "SELECT attempt, epoch, step, time_ns, value, incomplete FROM epochs WHERE series = ? ORDER BY attempt, id");
    for (rows.with(series_); rows.step();) {
      if (hidden(rows.integer(0), rows.integer(1))) continue;
      const auto value = parse_json(rows.bytes(4), Source::own);
      if (!value) throw SqliteError("an epoch's value is damaged");
      Point& point = points.emplace_back(point_);
      point.epoch = rows.integer(1);
      point.step = rows.integer(2);
      point.time = Time(std::chrono::nanoseconds(rows.integer(3)));
      point.value = decode_value(*value);
      if (!rows.is_null(5)) point.incomplete = rows.bytes(5);
    }
    for (const Point& point : points) visit_(point);
  }

 private:
  void load_spans(const char* sql) {
    spans_.clear();
    Statement rows = database_.prepare(sql);
    for (rows.with(series_); rows.step();) spans_.push_back({rows.integer(0), rows.integer(1), rows.integer(2)});
  }

  [[nodiscard]] bool hidden(std::int64_t attempt, std::int64_t position) const {
    return std::ranges::any_of(spans_, [&](const Span& later) {
      return later.attempt > attempt && later.lowest <= position && position <= later.highest;
    });
  }

  void visit_steps(std::int64_t attempt, std::string_view points) {
    if (points.size() % sizeof(StoredPoint) != 0) throw SqliteError("a chunk of points is damaged");
    for (; !points.empty(); points.remove_prefix(sizeof(StoredPoint))) {
      StoredPoint stored{};
      std::memcpy(&stored, points.data(), sizeof stored);
      if (hidden(attempt, stored.step)) continue;
      point_.epoch = stored.epoch;
      point_.step = stored.step;
      point_.time = Time(std::chrono::nanoseconds(stored.time_ns));
      point_.value = stored.value;
      visit_(point_);
    }
  }

  Sqlite& database_;
  std::int64_t series_;
  Point point_;
  const std::function<void(const Point&)>& visit_;
  std::vector<Span> spans_;
};

}  // namespace

Checked<void> for_each_point(const std::filesystem::path& run_dir, const std::function<void(const Point&)>& visit) try {
  Sqlite database = open_database(run_dir, Sqlite::Mode::existing);
  std::vector<std::tuple<std::int64_t, std::string, std::string>> all;
  for (Statement rows = database.prepare("SELECT id, split, metric FROM series ORDER BY split, metric"); rows.step();) {
    all.emplace_back(rows.integer(0), rows.bytes(1), rows.bytes(2));
  }
  for (const auto& [id, split, metric] : all) {
    SeriesReader reader(database, id, {.split = split, .metric = metric}, visit);
    reader.read_steps();
    reader.read_epochs();
  }
  return {};
} catch (const SqliteError& error) {
  return fail(Code::system, fmt::format("{} cannot be read: {}", (run_dir / database_file).string(), error.what()));
}

}  // namespace sw
