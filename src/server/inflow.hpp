// One client's ring and the lanes of its CUDA graphs, read as one. No replay is taken before a batch that was logged
// before it, nor after an end or a flush that followed it. One thread at a time.
#pragma once

#include "wire/ring.hpp"

namespace sw {

class Inflow {
 public:
  explicit Inflow(RingReader ring) : ring_(std::move(ring)) {}

  Result<void> add_lane(int fd);

  /// These are RingReader's.
  Result<std::optional<Record>> peek();
  void pop(const Record& record) { (peeked_lane_ ? lanes_[*peeked_lane_] : ring_).pop(record); }
  void seal();
  [[nodiscard]] bool sealed() const { return ring_.sealed(); }

 private:
  [[nodiscard]] std::optional<std::size_t> lane_with_a_record() const;

  RingReader ring_;
  std::vector<RingReader> lanes_;
  std::optional<std::size_t> peeked_lane_;
};

}  // namespace sw
