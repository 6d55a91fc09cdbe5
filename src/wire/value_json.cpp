#include "wire/value_json.hpp"

#include <nlohmann/json.hpp>

namespace sw {

Json encode(const Value& value) {
  if (const auto* number = std::get_if<double>(&value)) return number_to_json(*number);
  const auto* classes = std::get_if<PerClass>(&value);
  if (classes == nullptr) return nullptr;
  Json array = Json::array();
  for (const auto& one : *classes) array.push_back(one ? number_to_json(*one) : Json());
  return array;
}

Value decode_value(const Json& json) {
  if (const auto number = number_from_json(json)) return *number;
  if (!json.is_array()) return {};
  PerClass classes;
  for (const Json& element : json) classes.push_back(number_from_json(element));
  return classes;
}

}  // namespace sw
