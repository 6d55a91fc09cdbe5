#include "store/keep_record.hpp"

#include <nlohmann/json.hpp>

#include "store/sqlite.hpp"
#include "wire/json.hpp"

namespace sw {

std::string encode_keep_record(const KeepRecord& record) {
  Json dropped = Json::array();
  for (const Position& at : record.dropped) dropped.push_back({{"step", at.step}, {"epoch", at.epoch}});
  return dump({{"saved", record.saved}, {"finite", record.finite}, {"dropped", dropped}});
}

KeepRecord decode_keep_record(std::string_view text) try {
  const Json json = Json::parse(text);
  KeepRecord record{json.at("saved"), json.at("finite")};
  for (const Json& at : json.at("dropped")) record.dropped.push_back({at.at("step"), at.at("epoch")});
  return record;
} catch (const Json::exception&) {
  throw SqliteError("an answer of keep is damaged");
}

}  // namespace sw
