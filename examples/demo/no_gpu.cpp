// Takes the place of gpu.cu in a build without the CUDA toolkit.
#include "model.hpp"

std::unique_ptr<demo::Machine> demo::open_gpu() { return nullptr; }
