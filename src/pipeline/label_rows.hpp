// Targets that are class indices or labels, and the rows that are one score or one prediction.
#pragma once

#include "metrics/input.hpp"
#include "pipeline/row_source.hpp"

namespace sw {

/// `targets` has a place for each label of each row.
Checked<void> read_targets(const RowSource& source, std::span<std::int64_t> targets);

/// For binary, multilabel and predicted rows. `rows` has a place for each target.
void read_single_scores(const RowSource& source, double threshold, std::span<const std::int64_t> targets,
                        std::span<Row> rows);

/// Also sets `rows.classes` for predictions: to the classes seen, where nothing states how many there are.
Checked<void> check_bounds(const MetricSpec& metric, const RowSource& source, ScoredRows& rows);

}  // namespace sw
