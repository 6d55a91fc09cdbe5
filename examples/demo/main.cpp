// A small trainer that learns to tell ten noisy patterns apart, and then meets one bad label.
#include <array>
#include <cstdio>
#include <random>
#include <stepwatch/stepwatch.hpp>

#include "model.hpp"

namespace demo {
namespace {

class Cpu final : public Machine {
 public:
  Model* model() override { return &model_; }

  void forward(const Batch& batch) override {
    model_.batch = batch;
    for (int row = 0; row < rows; ++row) model_.forward(row);
    model_.average_loss();
  }

  void update() override {
    for (int c = 0; c < classes; ++c) {
      for (int f = 0; f < features; ++f) model_.update(c, f);
    }
  }

 private:
  Model model_{};
};

class Patterns {
 public:
  Patterns() {
    for (auto& pattern : patterns_) {
      for (float& value : pattern) value = normal_(random_);
    }
  }

  Batch draw(float noise) {
    Batch batch{};
    for (int row = 0; row < rows; ++row) {
      const auto label = random_() % classes;
      batch.labels[row] = static_cast<std::int64_t>(label);
      for (int f = 0; f < features; ++f) batch.inputs[row][f] = patterns_[label][f] + noise * normal_(random_);
    }
    return batch;
  }

 private:
  std::mt19937 random_{1};
  std::normal_distribution<float> normal_;
  std::array<std::array<float, features>, classes> patterns_{};
};

class Trainer {
 public:
  Trainer() : machine_(open_gpu()), on_gpu_(machine_ != nullptr) {
    if (!on_gpu_) machine_ = std::make_unique<Cpu>();
  }

  [[nodiscard]] bool on_gpu() const { return on_gpu_; }

  void step(const stepwatch::Split& split, const Batch& batch, bool learn) {
    machine_->forward(batch);
    if (learn) machine_->update();
    Model* model = machine_->model();
    std::array<std::int64_t, 2> shape{rows, classes};
    const DLDevice device{on_gpu_ ? kDLCUDA : kDLCPU, 0};
    const DLDataType f32{kDLFloat, 32, 1};
    split.log({{"loss", DLTensor{&model->loss, device, 0, f32, nullptr, nullptr, 0}},
               {"logits", DLTensor{&model->logits, device, 2, f32, shape.data(), nullptr, 0}},
               {"target", DLTensor{&model->batch.labels, device, 1, {kDLInt, 64, 1}, shape.data(), nullptr, 0}}});
  }

  void pass(const char* name, const stepwatch::Split& split, int batches, float noise, bool learn) {
    split.start(std::int64_t{batches} * rows);
    for (int i = 0; i < batches; ++i) step(split, data_.draw(noise), learn);
    const stepwatch::Values values = split.end();
    std::printf("  %-10s  loss %.4f  accuracy %.4f  f1 %.4f\n", name, values.at("loss"), values.at("accuracy"),
                values.at("f1"));
  }

  void feed_bad_label(const stepwatch::Split& split) {
    Batch batch = data_.draw(1);
    batch.labels[17] = classes;
    step(split, batch, true);
    split.end();
  }

 private:
  std::unique_ptr<Machine> machine_;
  bool on_gpu_;
  Patterns data_;
};

void train() {
  Trainer trainer;
  stepwatch::Run run({.metrics = {"accuracy", "f1"}});
  std::printf("Training on the %s.\n", trainer.on_gpu() ? "GPU" : "CPU");
  for (int epoch = 1; epoch <= 4 && !run.should_stop(); ++epoch) {
    std::printf("epoch %d\n", epoch);
    trainer.pass("train", run.train(), 10, 1.5F, true);
    trainer.pass("valid", run.valid(), 5, 1.5F, false);
  }
  std::puts("tests");
  trainer.pass("test/clean", run.test("clean"), 5, 0.5F, false);
  trainer.pass("test/noisy", run.test("noisy"), 5, 3.0F, false);

  std::puts(trainer.on_gpu() ? "\nNow one bad label. The loss kernel asserts, which poisons the CUDA context."
                             : "\nNow one bad label. Without a GPU there is no context to poison, so this shows a read "
                               "failure instead.");
  std::ignore = std::fflush(stdout);
  trainer.feed_bad_label(run.train());
}

}  // namespace
}  // namespace demo

int main() try {
  demo::train();
  return 0;
} catch (const stepwatch::DevicePoisoned& poisoned) {
  std::printf("The trainer caught DevicePoisoned: %s\n", poisoned.what());
  return 1;
} catch (const std::exception& error) {
  std::printf("The demo failed: %s\n", error.what());
  return 1;
}
