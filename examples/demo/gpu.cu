// The model on a GPU. Like PyTorch, it asserts on the device that each label is a class, and reads no error back.
#include <cassert>

#include "model.hpp"

namespace demo {

__global__ void forward_kernel(Model* model) {
  const int row = static_cast<int>(threadIdx.x);
  const std::int64_t label = model->batch.labels[row];
  assert(label >= 0 && label < classes);
  model->forward(row);
  __syncthreads();
  if (row == 0) model->average_loss();
}

__global__ void update_kernel(Model* model) {
  model->update(static_cast<int>(blockIdx.x), static_cast<int>(threadIdx.x));
}

namespace {

class Gpu final : public Machine {
 public:
  explicit Gpu(Model* model) : model_(model) { cudaMemset(model_, 0, sizeof(Model)); }

  Model* model() override { return model_; }

  void forward(const Batch& batch) override {
    cudaMemcpyAsync(&model_->batch, &batch, sizeof batch, cudaMemcpyHostToDevice);
    forward_kernel<<<1, rows>>>(model_);
  }

  void update() override { update_kernel<<<classes, features>>>(model_); }

 private:
  Model* model_;
};

}  // namespace

std::unique_ptr<Machine> open_gpu() {
  Model* model = nullptr;
  if (cudaMalloc(&model, sizeof(Model)) != cudaSuccess) return nullptr;
  return std::make_unique<Gpu>(model);
}

}  // namespace demo
