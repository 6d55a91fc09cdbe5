#include "client/reconnector.hpp"

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/unix_socket.hpp"
#include "client/quiet_thread.hpp"
#include "client/replies.hpp"
#include "wire/serving_socket.hpp"

namespace sw {
namespace {

constexpr Seconds calm_turn{0.1};
constexpr Seconds busy_turn{0.005};
constexpr Seconds time_to_thaw{30};
constexpr Seconds time_to_thaw_in_a_hurry{3};
constexpr Seconds time_for_its_starter{3};  // systemd, or `stepwatch run`, may be starting it again

}  // namespace

Reconnector::Reconnector(Link& link, const RingHeader& ring, SidecarWanted wanted, std::filesystem::path socket,
                         SidecarFacts facts, Hooks hooks)
    : link_(link), ring_(ring), wanted_(std::move(wanted)), sockets_{std::move(socket)}, hooks_(std::move(hooks)) {
  learn_from(std::move(facts));
  wanted_.dir = facts_.dir;
  arguments_ = facts_.arguments;
  // A user's sidecar must find its socket free when it is started again.
  const auto own = socket_serving(facts_.dir);
  if (facts_.starter == Starter::user && own && *own != sockets_.front()) sockets_.push_back(*own);
  thread_ = thread_without_signals([this] { work(); });
}

void Reconnector::learn_from(SidecarFacts facts) {
  facts_ = std::move(facts);
  silence_ = Seconds(0);
  can_replace_ = facts_.starter != Starter::user;
}

void Reconnector::work() {
  constexpr int quick_returns = 5;
  int fruitless_returns = 0;
  std::uint64_t released = 0;
  while (!link_.gone()) {
    link_.wait_while_connected(turn() ? busy_turn : calm_turn);
    if (link_.connected()) {
      replace_if_frozen();
      continue;
    }
    can_replace_ = false;
    // If the replay itself is what kills the sidecar, starting one after another must not take up the machine.
    const std::uint64_t now_released = ring_.released;
    const bool fruitless = std::exchange(released, now_released) == now_released && ring_.written > now_released;
    fruitless_returns = fruitless ? fruitless_returns + 1 : 0;
    rest(Seconds(std::clamp(fruitless_returns - quick_returns, 0, 60)));
    come_back();
  }
}

/// True if the next should come soon.
bool Reconnector::turn() {
  const Instant now = steady_now();
  // Time in which this thread did not run either, as in a suspended job, is not held against the sidecar.
  const Seconds passed = std::min<Seconds>(now - std::exchange(last_turn_, now), 2 * calm_turn);
  const std::uint64_t heartbeat = ring_.heartbeat.load(std::memory_order_relaxed);
  const bool heard = std::exchange(heartbeat_, heartbeat) != heartbeat && link_.welcome();
  silence_ = heard ? Seconds(0) : silence_.load() + passed;
  if (heard) hurried_ = false;
  return hooks_.make_room();
}

void Reconnector::rest(Seconds duration) {
  for (const Instant end = after(steady_now(), duration); !link_.gone() && steady_now() < end;) {
    link_.pause(std::min<Seconds>(turn() ? busy_turn : calm_turn, end - steady_now()));
  }
}

void Reconnector::replace_if_frozen() {
  const bool hurried = hurried_ && !link_.run_died();  // it may be in the middle of a rescue
  if (!can_replace_ || silence_.load() < (hurried ? time_to_thaw_in_a_hurry : time_to_thaw)) return;
  const Process frozen(facts_.process.id);
  if (facts_.process.alive()) {
    frozen.signal(SIGKILL);
    silence_ = Seconds(0);
  }
  can_replace_ = false;
}

void Reconnector::come_back() {
  const Instant lost = steady_now();
  bool warned = false;
  while (!link_.gone()) {
    const Seconds away = steady_now() - lost;
    const auto rejoined = try_to_rejoin(facts_.starter == Starter::client || away >= time_for_its_starter);
    if (rejoined) return;
    if (rejoined.error().code == RefusalCode::conflict) return link_.give_up(rejoined.error().message);
    if (away >= longest_wait && !std::exchange(warned, true)) {
      print_diagnostic(Severity::error,
                       "stepwatch: the sidecar has gone, and no other has taken over yet; training goes on: " +
                           rejoined.error().message);
    }
    rest(std::clamp(away / 10, busy_turn, Seconds(10)));
  }
}

OrRefusal<void> Reconnector::try_to_rejoin(bool may_start) {
  OrRefusal<void> outcome = refuse(RefusalCode::unavailable, "none is listening");
  for (const std::filesystem::path& path : sockets_) {
    auto socket = connect_to(path);
    if (!socket && may_start && path == sockets_.back()) {
      // Its configuration may be gone by now, or its port taken. The run's own settings are in the snapshot.
      for (const std::size_t count : {arguments_.size(), std::size_t{0}}) {
        const auto printed = start_sidecar(wanted_, path, std::span(arguments_).first(count));
        socket = connect_to(path);
        if (socket) break;
        outcome = refuse(RefusalCode::unavailable, "{}", printed ? *printed : printed.error().message);
        if (printed && printed->find("already") != std::string::npos) break;  // another rank's is starting
      }
    }
    if (!socket) continue;
    outcome = rejoin_at(std::move(*socket));
    if (outcome || outcome.error().code == RefusalCode::conflict) break;
  }
  return outcome;
}

OrRefusal<void> Reconnector::rejoin_at(Fd socket) {
  const auto reply = link_.await(hooks_.rejoin(std::move(socket)), Instant::max(), [this] { turn(); });
  const auto welcome =
      reply ? unless_refused(*reply) : refuse(RefusalCode::unavailable, "it hung up. {}", link_.trouble());
  auto facts = welcome.and_then(decode_sidecar_facts);
  if (!facts) {
    link_.hang_up();
    return pass_on(facts);
  }
  learn_from(std::move(*facts));
  link_.note_welcome();
  return {};
}

}  // namespace sw
