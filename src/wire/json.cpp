#include "wire/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace sw {
namespace {

/// The end of the string or comment that starts at `at`, or `at` if none does.
std::size_t skip_opaque(std::string_view text, std::size_t at) {
  if (text[at] == '"') {
    std::size_t end = at + 1;
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    return end;
  }
  if (text.substr(at, 2) == "//") return std::min(text.find('\n', at), text.size());
  if (text.substr(at, 2) == "/*") return std::min(text.find("*/", at + 2), text.size()) + 1;
  return at;
}

/// Checks the limits before the parser allocates anything. If there are bare words, gives the text with them quoted.
Result<std::string> prepare(std::string_view text) {
  std::string quoted;
  std::size_t copied = 0;
  int depth = 0;
  std::size_t keys = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '"':
      case '/': at = skip_opaque(text, at); break;
      case '[':
      case '{':
        if (++depth <= limits::nesting) break;
        return refuse(Refusal::too_large, "values are nested more than {} deep", limits::nesting);
      case ']':
      case '}': --depth; break;
      case ':':
        if (++keys <= limits::keys_per_line) break;
        return refuse(Refusal::too_large, "there are more than {} keys; split the message", limits::keys_per_line);
      case 'N':
      case 'I':
      case '-':
        for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
          if (!text.substr(at).starts_with(word)) continue;
          quoted += fmt::format("{}\"{}\"", text.substr(copied, at - copied), word);
          copied = at + word.size();
          at = copied - 1;
          break;
        }
        break;
      default: break;
    }
  }
  if (copied > 0) quoted += text.substr(copied);
  return quoted;
}

}  // namespace

Result<Json> parse_json(std::string_view text, Source source) {
  const auto quoted = source == Source::own ? std::string() : prepare(text);
  if (!quoted) return pass_on(quoted);
  // The parser would take a NUL for the end of the text, and drop what follows without a word.
  if (const auto nul = text.find('\0'); nul != std::string_view::npos) {
    return refuse(Refusal::bad_json, "byte {} is NUL; the text must be UTF-8, not UTF-16", nul + 1);
  }
  try {
    return Json::parse(quoted->empty() ? text : std::string_view(*quoted), nullptr, true, source == Source::config);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    return refuse(Refusal::bad_json, "{}", excerpt(what.substr(what.find("] ") + 2), 300));
  }
}

std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

void mend_utf8(std::string& text) {
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte > 127; })) text = Json::parse(dump(text));
}

Json number_to_json(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

std::optional<double> number_from_json(const Json& json) {
  if (json.is_number()) return json.get<double>();
  if (json.is_boolean()) return json.get<bool>() ? 1 : 0;
  if (const auto* word = json.get_ptr<const std::string*>()) {
    if (*word == "NaN") return NAN;
    if (*word == "Infinity") return INFINITY;
    if (*word == "-Infinity") return -INFINITY;
  }
  return std::nullopt;
}

std::optional<std::int64_t> integer_from_json(const Json& json) {
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX) return std::nullopt;
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (!json.is_number_float()) return std::nullopt;
  const double value = json.get<double>();
  if (value != std::trunc(value) || std::abs(value) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

}  // namespace sw
