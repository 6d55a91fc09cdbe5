#include "server/inflow.hpp"

namespace sw {

Result<void> Inflow::add_lane(int fd) {
  constexpr std::size_t most_lanes = 64;  // a client has one for each GPU
  if (lanes_.size() == most_lanes) return refuse(Refusal::too_large, "a client may have {} lanes", most_lanes);
  return RingReader::attach(fd).map([&](RingReader&& lane) { lanes_.push_back(std::move(lane)); });
}

std::optional<std::size_t> Inflow::lane_with_a_record() const {
  const auto found = std::ranges::find_if_not(lanes_, &RingReader::empty);
  return found == lanes_.end() ? std::nullopt : std::optional(found - lanes_.begin());
}

Result<std::optional<Record>> Inflow::peek() {
  // Whichever is looked at second shows all that came before what the first showed.
  auto lane = lane_with_a_record();
  auto posted = ring_.peek();
  const bool finished = posted && *posted && (*posted)->finished;
  if (finished) lane = (*posted)->header.kind == RecordKind::line ? lane_with_a_record() : std::nullopt;
  peeked_lane_ = posted ? lane : std::nullopt;
  if (!peeked_lane_) return posted;
  auto replayed = lanes_[*lane].peek();
  if (replayed && *replayed) (*replayed)->header.time_ns = wall_now().time_since_epoch().count();
  return replayed;
}

void Inflow::seal() {
  ring_.seal();
  for (RingReader& lane : lanes_) lane.seal();
}

}  // namespace sw
