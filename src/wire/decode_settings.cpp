#include "wire/decode_settings.hpp"

#include <nlohmann/json.hpp>

namespace sw {
namespace {

void decode_parameters(Fields& fields, MetricSpec& metric) {
  metric.name = fields["name"].name().value_or(metric.name);
  for (const Field& split : fields["splits"].elements()) metric.splits.push_back(split.required().split().value_or(""));
  Fields inputs(fields["inputs"]);
  for (std::size_t role = 0; role < metric.inputs.size(); ++role) {
    if (static_cast<Role>(role) == Role::pred && !takes_predictions(metric.kind)) continue;
    metric.inputs.at(role) = inputs[names_of<Role>.at(role)].name();
  }
  inputs.refuse_unknown();

  metric.ignore_index = fields["ignore_index"].integer();
  metric.class_dim = fields["class_dim"].integer();
  metric.num_classes = fields["num_classes"].integer(1, limits::classes);
  metric.shift = fields["shift"].boolean().value_or(false);
  constexpr auto tasks = std::to_array<std::string_view>({"binary", "multiclass"});
  metric.binary = fields["task"].choice(tasks) == 0;
  if (metric.kind == Kind::top_k_accuracy) metric.k = fields["k"].integer(1, limits::classes).value_or(metric.k);
  if (takes_predictions(metric.kind)) metric.threshold = fields["threshold"].number(0, 1).value_or(metric.threshold);
  if (counts_classes(metric.kind)) metric.average = fields["average"].choice<Average>().value_or(metric.average);
}

MetricSpec decode_metric(const Field& field) {
  const auto of_kind = [](const Field& kind) {
    MetricSpec metric;
    metric.kind = kind.required().choice<Kind>().value_or(metric.kind);
    metric.name = name_of(metric.kind);
    return metric;
  };
  if (!field || field.json().is_string()) return of_kind(field);
  Fields fields(field);
  MetricSpec metric = of_kind(fields["kind"]);
  decode_parameters(fields, metric);
  fields.refuse_unknown();
  return metric;
}

Expectation decode_expectation(const std::string& tensor, const Field& field) {
  Fields fields(field.required());
  Expectation expectation{.tensor = tensor,
                          .dtype = fields["dtype"].choice<Dtype>(),
                          .ignore_sign = fields["ignore_sign"].boolean().value_or(false),
                          .like = fields["like"].name()};
  for (const auto& [key, rule] : {std::pair("shape", Rule::equal), std::pair("min_shape", Rule::at_least),
                                  std::pair("max_shape", Rule::at_most), std::pair("multiple_of", Rule::multiple_of)}) {
    const Field stated = fields[key];
    const auto sizes = stated.shape(rule == Rule::multiple_of ? 1 : 0);
    if (!sizes) continue;
    if (!expectation.shape.empty() && expectation.shape[0].sizes.size() != sizes->size()) {
      stated.must_be(fmt::format("{} sizes, like the other shapes", expectation.shape[0].sizes.size()));
    }
    expectation.shape.push_back({rule, *sizes});
  }
  fields.refuse_unknown();
  return expectation;
}

std::set<StopReason> decode_stop_on(const Field& list) {
  constexpr std::array names{name_of(StopReason::any_failure), name_of(StopReason::non_finite),
                             name_of(StopReason::device_poisoned)};
  std::set<StopReason> reasons;
  for (const Field& reason : list.elements()) {
    if (const auto index = reason.required().choice(names)) reasons.insert(*from_name<StopReason>(names.at(*index)));
  }
  return reasons;
}

}  // namespace

std::vector<MetricSpec> decode_metrics(const Field& list) {
  std::vector<MetricSpec> metrics;
  for (const Field& field : list.elements()) {
    if (metrics.size() == limits::metrics) {
      list.reject(fmt::format("has more than {} entries", limits::metrics), Refusal::too_large);
      break;
    }
    MetricSpec metric = decode_metric(field);
    if (std::ranges::find(metrics, metric.name, &MetricSpec::name) != metrics.end()) {
      field.reject(fmt::format("is a second metric named \"{}\"; give it a \"name\" of its own", metric.name));
    }
    metrics.push_back(std::move(metric));
  }
  return metrics;
}

StatedSettings decode_settings(Fields& fields) {
  StatedSettings stated;
  if (const Field metrics = fields["metrics"]) {
    stated.metrics = decode_metrics(metrics);
    stated.metrics_json = dump(metrics.json());
  }
  stated.ignore_index = fields["ignore_index"].integer();
  if (const Field expect = fields["expect"]) {
    auto& all = stated.expect.emplace();
    for (const auto& [tensor, field] : expect.members()) all.push_back(decode_expectation(tensor, field));
    std::ranges::sort(all, {}, &Expectation::tensor);
  }
  if (const Field stop_on = fields["stop_on"]) stated.stop_on = decode_stop_on(stop_on);
  return stated;
}

}  // namespace sw
