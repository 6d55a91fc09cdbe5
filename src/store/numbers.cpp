#include "store/numbers.hpp"

#include <nlohmann/json.hpp>

#include "wire/value_json.hpp"

namespace sw {

std::vector<std::pair<std::string, double>> plain_numbers(const Values& values) {
  constexpr std::size_t most_parts = 100;
  std::vector<std::pair<std::string, double>> numbers;
  for (const auto& [name, value] : values) {
    const Json json = encode(value);
    if (json.size() > most_parts) continue;
    for (const auto& part : json.items()) {  // a number is its own only item
      const auto number = number_from_json(part.value());
      if (number) numbers.emplace_back(json.is_structured() ? name + "/" + part.key() : name, *number);
    }
  }
  return numbers;
}

}  // namespace sw
