#include "store/stored_folders.hpp"

#include <nlohmann/json.hpp>

#include "store/node_folders.hpp"
#include "store/report_file.hpp"
#include "store/run_lock.hpp"

namespace sw {
namespace {

/// Each node counts its own attempts. The first node's report says which of them joined it.
std::int64_t attempt_of_node(const StoredFolder& first, int attempt, Sqlite& database, int node) {
  const Json::json_pointer joined(fmt::format("/node/attempts/{}", node));
  const Json report = read_report(first.path, attempt).value_or(Json::object());
  if (report.contains(joined) && report[joined].is_number_integer()) return report[joined];
  const std::int64_t started_ns = first.lineage.members().at(attempt).started_ns;
  Statement earlier = database.prepare("SELECT max(attempt) FROM attempts WHERE started_ns <= ?");
  return earlier.with(started_ns).step() ? earlier.integer(0) : 0;
}

}  // namespace

Checked<std::vector<StoredFolder>> open_folders(const std::filesystem::path& run_dir, std::optional<int> attempt) {
  std::vector<StoredFolder> folders;
  for (const std::filesystem::path& path : folders_with(run_dir, database_file)) {
    try {
      Sqlite database = open_database(path, Sqlite::Mode::existing);
      if (!has_table(database, "attempts") && RunLock::owner(path)) continue;  // it is just being made
      const bool is_first = folders.empty();
      std::int64_t last = attempt ? *attempt : INT64_MAX;
      if (attempt && !is_first) last = attempt_of_node(folders.front(), *attempt, database, node_of(path));
      Lineage lineage(database, last);
      if (attempt && is_first && !lineage.members().contains(*attempt)) {
        return fail(Code::out_of_range, fmt::format("{} has no attempt {}; its last is {}", run_dir.string(), *attempt,
                                                    database.query_integer("SELECT max(attempt) FROM attempts")));
      }
      if (!is_first && folders.front().path == run_dir) lineage.descend_with(folders.front().lineage, node_of(path));
      folders.push_back({path, std::move(database), std::move(lineage), is_first});
    } catch (const SqliteError& error) {
      return fail_to_read(path, error);
    }
  }
  return folders;
}

}  // namespace sw
