#include "reduce/simd.hpp"

#include <doctest/doctest.h>
#include <hwy/targets.h>

#include <random>
#include <vector>

namespace sw {
namespace {

bool same(const Row& got, const Row& want) {
  // Below 1e-30, a loss is as good as 0 in single precision.
  const auto near = [](double one, double other, double relative) {
    return one == other || std::abs(one - other) <= relative * other + 1e-30 || (std::isnan(one) && std::isnan(other));
  };
  return near(got.nll, want.nll, 1e-5) && near(got.confidence, want.confidence, 1e-5) && got.argmax == want.argmax &&
         got.rank == want.rank;
}

/// `mask` keeps only some bits of each element, which decides how common ties, NaN and infinities are.
int count_disagreements(Dtype dtype, int classes, std::uint16_t mask, std::mt19937& random) {
  constexpr int rows = 20;
  std::vector<std::uint16_t> bits(static_cast<std::size_t>(rows) * classes * element_bytes(dtype) / 2);
  for (std::uint16_t& one : bits) one = random() & mask;
  std::vector<std::int64_t> targets(rows);
  for (std::int64_t& target : targets) target = static_cast<std::int64_t>(random() % (classes + 2)) - 1;
  std::vector<Row> got(rows);
  RowJob job{bits.data(), targets.data(), got.data(), rows, 1, classes, dtype};
  job.score_walk.append(rows, classes);
  job.target_walk.append(rows, 1);

  summarise_dense_rows(job);
  int disagreements = 0;
  for (int row = 0; row < rows; ++row) disagreements += same(got[row], summarise_row(job, row)) ? 0 : 1;
  return disagreements;
}

TEST_CASE("every instruction set gives the rows of the plain definition") {
  std::mt19937 random(1);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const Dtype dtype : {Dtype::f32, Dtype::f16, Dtype::bf16}) {
      for (const int classes : {1, 16, 17, 255, 2049, 5000}) {
        for (const std::uint16_t mask : {0xFFFF, 0xC1FF, 0xC0C0, 0xFF80, 0xFC00, 0x83FF}) {
          INFO(std::string(hwy::TargetName(target)), ", dtype ", int(dtype), ", ", classes, " classes, mask ", mask);
          CHECK(count_disagreements(dtype, classes, mask, random) == 0);
        }
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("half precision widens exactly") {
  CHECK(widen_f16(0x3C00) == 1);
  CHECK(widen_f16(0xC100) == -2.5);
  CHECK(widen_f16(0x0001) == 0x1p-24F);
  CHECK(widen_f16(0x7BFF) == 65504);
  CHECK(widen_f16(0xFC00) == -INFINITY);
  CHECK(std::isnan(widen_f16(0x7E00)));
}

}  // namespace
}  // namespace sw
