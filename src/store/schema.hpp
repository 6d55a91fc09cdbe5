// The format of metrics.db. Every release must open what every earlier one wrote; docs/storage.md describes it.
#pragma once

#include "store/sqlite.hpp"

namespace sw {

inline constexpr int database_version = 1;
inline constexpr const char* database_file = "metrics.db";

/// One step's value, as it stands in a chunk: little-endian, with no padding.
struct StoredPoint {
  std::int64_t step;
  std::int64_t epoch;
  std::int64_t time_ns;
  double value;
};
static_assert(sizeof(StoredPoint) == 32);

/// Opens a run's database, making its tables if it is new. Throws for one that a newer release wrote.
Sqlite open_database(const std::filesystem::path& run_dir, Sqlite::Mode mode);

}  // namespace sw
