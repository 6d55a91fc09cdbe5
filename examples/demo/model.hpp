// Softmax regression, small enough to read. The same lines run on the CPU and, as kernels, on a GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>

#ifdef __CUDACC__
#define DEMO_ANYWHERE __host__ __device__
#else
#define DEMO_ANYWHERE
#endif

namespace demo {

constexpr int rows = 128;
constexpr int features = 32;
constexpr int classes = 10;

struct Batch {
  float inputs[rows][features];
  std::int64_t labels[rows];
};

struct Model {
  Batch batch;
  float weights[classes][features];
  float logits[rows][classes];
  float errors[rows][classes];  // the gradient of each row's loss
  float row_losses[rows];
  float loss;

  DEMO_ANYWHERE void forward(int row) {
    float total = 0;
    for (int c = 0; c < classes; ++c) {
      logits[row][c] = 0;
      for (int f = 0; f < features; ++f) logits[row][c] += weights[c][f] * batch.inputs[row][f];
      total += expf(logits[row][c]);
    }
    row_losses[row] = logf(total);
    for (int c = 0; c < classes; ++c) {
      const bool is_label = c == batch.labels[row];
      errors[row][c] = expf(logits[row][c]) / total - (is_label ? 1.0F : 0.0F);
      if (is_label) row_losses[row] -= logits[row][c];
    }
  }

  DEMO_ANYWHERE void average_loss() {
    loss = 0;
    for (const float one : row_losses) loss += one / rows;
  }

  DEMO_ANYWHERE void update(int c, int f) {
    constexpr float learning_rate = 0.02F;
    for (int row = 0; row < rows; ++row) weights[c][f] -= learning_rate * errors[row][c] * batch.inputs[row][f] / rows;
  }
};

/// Where the model lives and runs.
class Machine {
 public:
  virtual ~Machine() = default;

  /// On a GPU this is a device address.
  [[nodiscard]] virtual Model* model() = 0;

  /// On a GPU these only queue the work, in the default stream.
  virtual void forward(const Batch& batch) = 0;
  virtual void update() = 0;
};

/// Null if there is no GPU.
std::unique_ptr<Machine> open_gpu();

}  // namespace demo
