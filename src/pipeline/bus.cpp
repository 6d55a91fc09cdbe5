#include "pipeline/bus.hpp"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr auto tick = 200ms;              // deadlines are noticed this late at most
constexpr auto checkpoint_every = 600ms;  // with a tick and a commit, all is on disk within a second

}  // namespace

Bus::Bus(std::vector<std::unique_ptr<Processor>> processors, Sink sink)
    : processors_(std::move(processors)), sink_(std::move(sink)), thread_([this] { work(); }) {}

Bus::~Bus() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  posted_.notify_one();
  thread_.join();
}

void Bus::post(Event event, std::size_t bytes) {
  ++events_;
  bytes_ += bytes;
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back({std::move(event), bytes});
  }
  posted_.notify_one();
}

void Bus::process(Event& event) {
  event.now = steady_now();
  if (!unsaved_) next_checkpoint_ = event.now + checkpoint_every;
  unsaved_ |= event.reported || !std::holds_alternative<event::Mark>(event.body);
  event.checkpoint = event.barrier || (unsaved_ && event.now >= next_checkpoint_);
  for (const auto& processor : processors_) processor->process(event);
  if (event.checkpoint) unsaved_ = false;
  sink_(event);
}

void Bus::work() {
  for (bool closing = false; !closing;) {
    std::deque<Queued> taken;
    {
      std::unique_lock lock(mutex_);
      posted_.wait_for(lock, tick, [&] { return closing_ || !queue_.empty(); });
      taken.swap(queue_);
      closing = closing_;
    }
    if (taken.empty() || closing) {
      ++events_;
      taken.push_back({{.origin = {wall_now()}, .barrier = closing && (unsaved_ || !taken.empty())}, 0});
    }
    for (; !taken.empty(); taken.pop_front()) {
      process(taken.front().event);
      bytes_ -= taken.front().bytes;
      --events_;
    }
  }
}

}  // namespace sw
