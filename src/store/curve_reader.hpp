// Follows the points of a run, on all its nodes, and keeps them thinned. Each point is read once, so a live run costs
// only what is new. The digests are of no use here: they pass over a NaN among numbers.
#pragma once

#include <filesystem>

#include "core/clock.hpp"
#include "store/schema.hpp"
#include "store/spans.hpp"
#include "store/thinner.hpp"

namespace sw {

/// All that has been read of one split's metric.
struct Trace {
  std::string unit;

  std::map<std::int64_t, Thinner> steps;  // by attempt
  Spans step_spans;
  std::vector<CurvePoint> recent;                         // the latest attempt's last few, as they were stored
  std::vector<std::pair<std::int64_t, CurvePoint>> open;  // steps that more batches may join, each with its attempt
  std::map<int, CurvePoint> latest;                       // by rank
  std::map<int, std::int64_t> counts;                     // by rank

  std::vector<std::pair<std::int64_t, CurvePoint>> epochs;  // each with its attempt
  Spans epoch_spans;

  /// Its last epoch's value as JSON, if that is an array, and where that stands.
  std::string array;
  CurvePoint array_place;
};

using Traces = std::map<std::pair<std::string, std::string>, Trace>;  // by split and metric

class CurveReader {
 public:
  explicit CurveReader(std::filesystem::path run_dir) : run_dir_(std::move(run_dir)) {}

  /// Reads what is new, a little at a time so that the sidecar is never locked out for long. False if the deadline
  /// came first.
  Checked<bool> catch_up(Instant deadline = Instant::max());

  [[nodiscard]] const Traces& traces() const { return traces_; }

 private:
  struct Folder {
    Sqlite database;
    std::map<std::int64_t, Traces::value_type*> series;
    std::int64_t last_chunk = 0;
    std::int64_t last_epoch = 0;
  };

  void open_new_folder(const std::filesystem::path& path);
  Traces::value_type& series(Folder& folder, std::int64_t id);

  /// Each is true if it has read all.
  bool read_chunks(Folder& folder);
  bool read_epochs(Folder& folder);

  void read_open_points(Folder& folder);
  std::span<const CurvePoint> shown(Trace& trace, std::int64_t attempt, int rank, std::string_view stored);

  std::filesystem::path run_dir_;
  std::map<std::filesystem::path, Folder> folders_;
  Traces traces_;
  std::vector<CurvePoint> scratch_;
};

}  // namespace sw
