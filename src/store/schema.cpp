#include "store/schema.hpp"

namespace sw {
namespace {

// A row for each point would be four times slower to write, so step points are stored in chunks.
constexpr const char* tables = R"sql(
CREATE TABLE attempts (attempt INTEGER PRIMARY KEY, started_ns INTEGER NOT NULL);
CREATE TABLE series (id INTEGER PRIMARY KEY, split TEXT NOT NULL, metric TEXT NOT NULL, UNIQUE (split, metric));
CREATE TABLE chunks (
  id INTEGER PRIMARY KEY, series INTEGER NOT NULL, attempt INTEGER NOT NULL, rank INTEGER NOT NULL,
  lowest_step INTEGER NOT NULL, highest_step INTEGER NOT NULL, points BLOB NOT NULL);
CREATE INDEX chunks_of_series ON chunks (series, attempt, rank, id, lowest_step, highest_step);
CREATE TABLE open_points (
  series INTEGER NOT NULL, attempt INTEGER NOT NULL, rank INTEGER NOT NULL, step INTEGER NOT NULL, point BLOB NOT NULL);
CREATE TABLE epochs (
  id INTEGER PRIMARY KEY, series INTEGER NOT NULL, attempt INTEGER NOT NULL, epoch INTEGER NOT NULL,
  step INTEGER NOT NULL, time_ns INTEGER NOT NULL, value TEXT NOT NULL, incomplete TEXT);
CREATE INDEX epochs_of_series ON epochs (series, attempt);
CREATE TABLE split_ends (
  id INTEGER PRIMARY KEY, attempt INTEGER NOT NULL, split TEXT NOT NULL, epoch INTEGER NOT NULL, step INTEGER NOT NULL,
  split_step INTEGER NOT NULL);
)sql";

}  // namespace

Sqlite open_database(const std::filesystem::path& run_dir, Sqlite::Mode mode) {
  Sqlite database(run_dir / database_file, mode);
  const std::int64_t version = database.query_integer("PRAGMA user_version");
  if (version > database_version) {
    throw SqliteError(fmt::format("its format is version {}, newer than this stepwatch's, {}; upgrade stepwatch",
                                  version, database_version));
  }
  if (mode == Sqlite::Mode::existing) return database;
  // The rollback journal, not WAL, which is unsafe on network file systems. EXTRA also syncs the journal's removal.
  database.execute("PRAGMA synchronous = EXTRA");
  if (version == 0) {
    database.transaction([&] {
      database.execute(tables);
      database.execute(fmt::format("PRAGMA user_version = {}", database_version).c_str());
    });
  }
  return database;
}

}  // namespace sw
