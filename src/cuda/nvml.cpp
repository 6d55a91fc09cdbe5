#include "cuda/nvml.hpp"

#include <dlfcn.h>

namespace sw::cuda {

Checked<Nvml> Nvml::load() {
  Nvml nvml;
  nvml.library_ = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml.library_ == nullptr) return fail(Code::system, ::dlerror());
  if (const int status = nvml.call("nvmlInit_v2"); status != 0) {
    return fail(Code::system, fmt::format("nvmlInit failed with status {}", status));
  }
  return nvml;
}

Checked<const Nvml*> Nvml::open() {
  static const Checked<Nvml> nvml = load();
  return nvml.map([](const Nvml& loaded) { return &loaded; });
}

std::string Nvml::driver_version() const {
  std::array<char, 96> text{};
  call("nvmlSystemGetDriverVersion", text.data(), static_cast<unsigned>(text.size() - 1));
  return text.data();
}

}  // namespace sw::cuda
