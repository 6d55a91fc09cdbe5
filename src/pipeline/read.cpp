// Read: checks what `expect` states, and lets each metric take its inputs. A metric that cannot is left out of this
// batch, and the others go on.
#include "pipeline/read_notes.hpp"
#include "pipeline/row_reader.hpp"
#include "pipeline/stages.hpp"

namespace sw {
namespace {

/// The count of targets that are not ignored.
Checked<double> count_targets(const Tensor& target, std::int64_t ignore_index) {
  if (auto present = check_present(target); !present) return pass_on(present);
  const Walk walk = target.walk();
  const std::int64_t count = target.count();
  std::int64_t counted = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    counted += load_real(target.data, target.dtype, walk.offset(i)) != static_cast<double>(ignore_index) ? 1 : 0;
  }
  return static_cast<double>(counted);
}

/// A weight may be computed on the GPU, like any other value.
Checked<void> take_weight(Batch& batch) {
  if (!batch.weight_tensor) return {};
  const Tensor& weight = batch.tensors[*batch.weight_tensor];
  if (auto present = check_present(weight); !present) return present;
  if (weight.count() != 1) return check_shape(weight, std::array{ShapeRule{Rule::equal, {}}});
  batch.weight = load_real(weight.data, weight.dtype, 0);
  return check_numbers(batch);
}

class Read final : public Processor {
 public:
  explicit Read(const RunContext& run) : run_(run), metrics_(run.metrics), fed_(metrics_.size()) {}

  void process(Event& event) override {
    if (const auto* change = std::get_if<event::RankChange>(&event.body); change && has_ended(change->state)) {
      if (++ranks_ended_ == (run_.node.count == 1 ? run_.world_size : std::ssize(run_.node.ranks)))
        warn_of_unfed_metrics();
    }
    auto* batch = std::get_if<Batch>(&event.body);
    if (batch == nullptr || event.withheld) return;
    if (auto weighed = take_weight(*batch); !weighed) {
      event.withheld = true;
      return event.fail_batch(std::nullopt, std::move(weighed.error()));
    }
    if (!batch->tensors.empty()) read_tensors(event, *batch);
    weigh_scalars(event, *batch);
  }

 private:
  void read_tensors(Event& event, Batch& batch) {
    for (Tensor& tensor : batch.tensors) {
      if (tensor.shape.empty() || tensor.count() != 1 || from_name<Role>(tensor.name) || is_wanted(tensor.name))
        continue;
      tensor.shape.clear();
      tensor.strides.clear();
    }
    for (const Expectation& expectation : run_.settings.expect) {
      for (Cause& cause : breaches(expectation, batch.tensors)) {
        event.fail_batch("expect:" + expectation.tensor, std::move(cause));
      }
    }
    std::vector<bool> used(batch.tensors.size());
    RowReader reader(batch, event.scratch);
    for (std::size_t i = 0; i < metrics_.size(); ++i) {
      const MetricSpec& metric = metrics_[i];
      const auto scores = find_scores(metric, batch.tensors);
      if (!scores || !metric.applies_to(batch.split)) continue;
      fed_[i] = used[scores->second] = true;
      const auto target = find_tensor(batch.tensors, metric.input(Role::target));
      if (target && metric.kind != Kind::stats) used[*target] = true;
      auto input = plan_read(metric, batch.tensors).and_then([&](const std::optional<Pass>& pass) {
        if (check_present(batch.tensors[pass->target])) tell_path(run_.diagnostics, batch, metric, *pass);
        return reader.read(metric, *pass);
      });
      if (input) {
        event.readings.push_back({i, *input});
      } else {
        event.fail_batch(metric.name, std::move(input.error()));
      }
    }
    for (std::size_t i = 0; i < used.size(); ++i) {
      if (!used[i] && i != batch.weight_tensor) read_other(event, batch, batch.tensors[i]);
    }
  }

  /// A tensor that no metric took.
  void read_other(Event& event, Batch& batch, const Tensor& tensor) {
    const auto present = check_present(tensor);
    if (tensor.unreadable || (tensor.shape.empty() && !present)) {
      event.fail_batch(tensor.name, present.error());
    } else if (tensor.shape.empty()) {
      batch.scalars.push_back({tensor.name, load_real(tensor.data, tensor.dtype, 0)});
    } else if (!is_wanted(tensor.name)) {
      run_.diagnostics.warn(
          tensor.name,
          "no metric reads this tensor; give metrics that do, since only a tensor of one element is a scalar");
    }
  }

  [[nodiscard]] bool is_wanted(const std::string& tensor) const {
    const auto expects = [&](const Expectation& one) { return one.tensor == tensor || one.like == tensor; };
    const auto reads = [&](const MetricSpec& metric) {
      return std::ranges::any_of(std::array{Role::logits, Role::probs, Role::pred, Role::target, Role::tensor},
                                 [&](Role role) { return takes(metric.kind, role) && metric.input(role) == tensor; });
    };
    return tensor == name_of(Role::target) || std::ranges::any_of(run_.settings.expect, expects) ||
           std::ranges::any_of(metrics_, reads);
  }

  void weigh_scalars(Event& event, Batch& batch) {
    std::erase_if(batch.scalars, [&](const Scalar& scalar) {
      const auto namesake = std::ranges::find(metrics_, scalar.name, &MetricSpec::name);
      if (namesake == metrics_.end() || !namesake->applies_to(batch.split)) return false;
      event.fail_batch(scalar.name,
                       fail(Code::invalid_operation,
                            fmt::format("the scalar {} has the name of a metric; rename one of them", scalar.name))
                           .value());
      return true;
    });
    event.weight = batch.weight.value_or(1);
    const auto target = find_tensor(batch.tensors, name_of(Role::target));
    if (batch.weight || batch.scalars.empty() || !target || batch.tensors[*target].shape.empty()) return;
    const auto counted = count_targets(batch.tensors[*target], run_.settings.ignore_index);
    if (counted) {
      event.weight = *counted;
      return;
    }
    for (const Scalar& scalar : std::exchange(batch.scalars, {})) event.fail_batch(scalar.name, counted.error());
  }

  void warn_of_unfed_metrics() {
    for (std::size_t i = 0; i < metrics_.size(); ++i) {
      if (!fed_[i]) tell_needs(run_.diagnostics, metrics_[i]);
    }
  }

  RunContext run_;
  std::span<const MetricSpec> metrics_;
  std::vector<bool> fed_;
  int ranks_ended_ = 0;
};

}  // namespace

std::unique_ptr<Processor> make_read(const RunContext& run) { return std::make_unique<Read>(run); }

}  // namespace sw
