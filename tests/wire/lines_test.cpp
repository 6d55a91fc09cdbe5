#include "wire/lines.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "wire/decode_tensor.hpp"

namespace sw {
namespace {

TEST_CASE("lines are the same however the bytes are cut") {
  const std::string_view stream = "one\n\r\nfar too long\ntwo\r\nend";
  for (std::size_t cut = 1; cut <= stream.size(); ++cut) {
    LineSplitter lines(5);
    std::string seen;
    for (std::size_t at = 0; at < stream.size(); at += cut) {
      lines.feed(stream.substr(at, cut));
      if (at + cut >= stream.size()) lines.close();
      while (const auto line = lines.next()) seen += fmt::format("{}:{}:{} ", line->number, line->bytes, line->text);
    }
    CHECK(seen == "1:3:one 3:12: 4:4:two\r 5:3:end ");
  }
}

double through(const char* dtype, double value) {
  Problem problem;
  const Json json{{"dtype", dtype}, {"shape", Json::array()}, {"data", Json::array({number_to_json(value)})}};
  const Tensor tensor = decode_tensor("x", Field(&json, "x", problem));
  return load_real(tensor.data, tensor.dtype, 0);
}

TEST_CASE("inline data is rounded to its dtype as the hardware would") {
  CHECK(through("f16", 2049) == 2048);  // a tie goes to the even neighbour
  CHECK(through("f16", 2051) == 2052);
  CHECK(through("f16", -0.1) == -0.0999755859375);
  CHECK(through("f16", 0x1p-24) == 0x1p-24);
  CHECK(through("f16", 0) == 0);
  CHECK(through("f16", 65520) == INFINITY);
  CHECK(through("bf16", 259) == 260);
  CHECK(std::isnan(through("bf16", NAN)));
}

}  // namespace
}  // namespace sw
