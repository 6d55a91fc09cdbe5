#include <array>
#include <iostream>
#include <stepwatch/stepwatch.hpp>

int main() try {
  stepwatch::Run run({.name = "r",
                      .metrics = {"accuracy", R"({"kind":"recall","average":"none"})"},
                      .hello = R"({"keep":{"metric":"loss","split":"test/ood"}})"});
  std::array<std::int32_t, 4> both{1, 1, 1, 0};  // a prediction and a target, twice
  std::int64_t rows = 2;
  std::int64_t stride = 2;
  const DLTensor pred{both.data(), {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &rows, &stride, 0};
  DLTensor target = pred;
  target.byte_offset = sizeof(std::int32_t);

  run.test("ood").log({{"loss", 0.25}, {"pred", pred}, {"target", target}}, {.step = 7});
  const stepwatch::Values values = run.test("ood").end();
  std::cout << values.at("loss") << ' ' << values.at("accuracy") << ' ' << values.per_class.at("recall").size() << ' '
            << values.should_save << ' ' << values.best_epoch.value_or(0) << ' ' << run.world_size() << ' '
            << values.step << ' ' << values.best_step.value_or(0) << '\n';
  run.train().log({{"pred", pred}});
  run.flush();
  std::cout << run.error().value_or("null") << '\n';
  run.split("trian").log({});
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
