#include "wire/decode_settings.hpp"

#include <nlohmann/json.hpp>

#include "wire/decode_metrics.hpp"

namespace sw {
namespace {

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
