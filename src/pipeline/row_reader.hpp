// Turns the tensors of one batch into checked rows. Metrics that read the same tensors the same way share the work.
#pragma once

#include "pipeline/event.hpp"

namespace sw {

class RowReader {
 public:
  /// What the rows point to is added to `scratch`.
  RowReader(const Batch& batch, std::vector<std::shared_ptr<const void>>& scratch) : batch_(batch), scratch_(scratch) {}

  Checked<ScoredRows> read(const MetricSpec& metric, const Pass& pass);

 private:
  struct Done {
    Pass pass;
    double threshold;
    ScoredRows rows;
  };

  template <class T>
  std::span<T> allocate(std::int64_t count);

  Checked<ScoredRows> compute(const Pass& pass, double threshold, const RowLayout& layout);
  Checked<std::span<const std::int64_t>> load_targets(const Tensor& target, const RowLayout& layout);
  Checked<std::span<const Row>> summarise(const Pass& pass, const RowLayout& layout);

  const Batch& batch_;
  std::vector<std::shared_ptr<const void>>& scratch_;
  std::vector<Done> done_;
};

/// Fails for a tensor whose elements did not reach the sidecar.
Checked<void> check_present(const Tensor& tensor);

}  // namespace sw
