#include "wire/decode_metrics.hpp"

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

}  // namespace sw
