// Store: hands closed steps and epochs to the database, and commits at each checkpoint.
#include "core/split.hpp"
#include "pipeline/stages.hpp"
#include "store/point_writer.hpp"

namespace sw {
namespace {

/// What is kept in memory while the disk refuses it: 256 MiB.
constexpr std::size_t most_points_held = std::size_t{8} << 20;

class Store final : public Processor {
 public:
  explicit Store(const RunContext& run) : points_(run.points) {}

  void process(Event& event) override {
    for (const StepValues& step : event.closed_steps) points_.add(step);
    for (const Met& met : event.met) {
      if (met.values && met.to_store) points_.add(*met.values);
    }
    if (!event.checkpoint) return;
    auto committed = points_.commit(event.open_steps);
    if (committed) return;
    if (points_.backlog() > most_points_held) {
      committed.error().message += fmt::format("; {} step values were given up", points_.backlog());
      points_.discard_backlog();
    }
    event.failures.push_back({event.origin, std::string(train_split), "store", {}, std::move(committed.error()), {}});
  }

 private:
  PointWriter& points_;
};

}  // namespace

std::unique_ptr<Processor> make_store(const RunContext& run) { return std::make_unique<Store>(run); }

}  // namespace sw
