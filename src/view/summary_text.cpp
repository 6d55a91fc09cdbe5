#include "view/summary_text.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/split.hpp"
#include "core/text.hpp"

namespace sw {
namespace {

using Table = std::vector<std::vector<std::string>>;

constexpr std::array landmarks{"last", "best", "lowest", "highest"};

std::string lay_out(const Table& table) {
  const auto letters = [](const std::string& cell) {
    return std::ranges::count_if(cell, [](unsigned char byte) { return (byte & 0xC0U) != 0x80; });
  };
  std::vector<std::ptrdiff_t> widths(table.front().size());
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], letters(row[i]));
  }
  std::string text;
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) text += fmt::format("{:<{}}", row[i], widths[i] + 3);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string plain(const Json& value) { return printable(value.is_string() ? value.get<std::string>() : dump(value)); }

/// "0.97 (epoch 12)"
std::string cell(const Json& series, const char* landmark) {
  const Json& point = series.at(landmark);
  if (point.is_null()) return "-";
  const Json& value = point.at("value");
  const std::string scope = series.at("scope");
  std::string shown = value.is_number() ? fmt::format("{:.6g}", value.get<double>()) : plain(value);
  if (value.is_null()) shown = "-";
  if (value.is_structured()) shown = value.is_array() ? "[...]" : "{...}";
  std::string place = fmt::format("{} {}", scope, dump(point.at(scope)));
  const auto of_later_rank = [&](const char* one) {
    return series.at(one).is_object() && series[one].value("rank", 0) > 0;
  };
  if (std::ranges::any_of(landmarks, of_later_rank)) place += ", rank " + dump(point.at("rank"));
  return fmt::format("{} ({}{})", shown, place, point.contains("incomplete") ? ", incomplete" : "");
}

std::string label(const Json& series) { return plain(series.at("split")) + "/" + plain(series.at("metric")); }

/// One scope for each series: its epochs, unless it has none, or it is of `train` and one epoch's mean would hide how
/// the training went.
std::vector<const Json*> telling_series(const Json& run) {
  std::vector<const Json*> chosen;
  for (const Json& series : run.at("series")) {
    if (chosen.empty() || label(*chosen.back()) != label(series)) {
      chosen.push_back(&series);
      continue;
    }
    const Json& epochs = *chosen.back();
    const Json& last = epochs.at("last");
    const bool only_one = last.at("epoch") <= 1 && epochs.at("lowest") == epochs.at("highest");
    if (series.at("split") == train_split && only_one) chosen.back() = &series;
  }
  return chosen;
}

std::string one_run(const Json& run) {
  Table table{{"series"}};
  table.front().insert(table.front().end(), landmarks.begin(), landmarks.end());
  for (const Json* series : telling_series(run)) {
    auto& row = table.emplace_back(1, label(*series));
    for (const char* landmark : landmarks) row.push_back(cell(*series, landmark));
  }
  return fmt::format("run {}, attempt {}: {}\n{}", plain(run.at("run")), plain(run.at("attempt")),
                     plain(run.at("status")), table.size() > 1 ? lay_out(table) : "it has no values\n");
}

std::string side_by_side(const Json& runs) {
  Table table{{"", ""}, {"status", ""}};
  std::map<std::string, std::size_t> first_rows;  // by label
  for (const Json& run : runs) {
    const std::size_t column = table[0].size();
    const auto namesakes = std::ranges::count(runs, run.at("run"), [](const Json& one) { return one.at("run"); });
    table[0].push_back(plain(run.at(namesakes > 1 ? "dir" : "run")));
    table[1].push_back(plain(run.at("status")));
    for (const Json* series : telling_series(run)) {
      const auto [first_row, is_new] = first_rows.try_emplace(label(*series), table.size());
      for (std::size_t i = 0; i < landmarks.size(); ++i) {
        if (is_new) table.push_back({i == 0 ? first_row->first : "", landmarks.at(i)});
        auto& row = table[first_row->second + i];
        row.resize(2 + runs.size(), "-");
        row[column] = cell(*series, landmarks.at(i));
      }
    }
  }
  std::erase_if(table,
                [&](const auto& row) { return row[0].empty() && std::ranges::count(row, "-") == std::ssize(runs); });
  return lay_out(table);
}

}  // namespace

std::string summary_text(const Json& runs) { return runs.size() == 1 ? one_run(runs.front()) : side_by_side(runs); }

}  // namespace sw
