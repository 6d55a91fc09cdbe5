#include "server/roster.hpp"

#include <random>

namespace sw {

Result<Claim> Roster::consider(const message::Hello& hello) const {
  const auto size = std::ssize(seats_);
  const Seat* seat = hello.rank < size ? &seats_[hello.rank] : nullptr;
  const bool same_world = seat != nullptr && hello.world_size.value_or(size) == size;
  const auto closing = [](const Seat& one) { return one.peer && one.peer->hung_up(); };
  if (same_world && (seat->state == RankState::waiting || seat->state == RankState::detached)) return Claim::join;
  if (same_world && seat->state == RankState::lost && hello.session == seat->session) return Claim::join;
  if (std::ranges::any_of(seats_, closing)) return Claim::ask_again;
  if (!any(is_open)) return Claim::next_attempt;

  if (!same_world) {
    return refuse(Refusal::conflict, "the run is going on with world_size {}; this hello is for rank {} of {}", size,
                  hello.rank, hello.world_size.value_or(size));
  }
  if (seat->state == RankState::running) {
    return refuse(Refusal::conflict, "rank {} is connected already, from process {}", hello.rank,
                  seat->peer->process->id());
  }
  if (has_ended(seat->state)) {
    return refuse(Refusal::conflict, "rank {} has ended, and other ranks of this attempt have not", hello.rank);
  }
  return Claim::join;
}

std::string new_session() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

}  // namespace sw
