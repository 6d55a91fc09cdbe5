// NVIDIA's management library, loaded with dlopen. It needs no CUDA context, so the daemon may use it.
#pragma once

#include <dlfcn.h>

#include "core/cause.hpp"

namespace sw::cuda {

class Nvml {
 public:
  /// Loaded and initialised once for the process.
  static Checked<const Nvml*> open();

  [[nodiscard]] std::string driver_version() const;

  /// NVML's status, or -1 if this library lacks the function.
  template <class... Arguments>
  int call(const char* symbol, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library_, symbol));
    return function ? function(arguments...) : -1;
  }

 private:
  static Checked<Nvml> load();

  void* library_ = nullptr;
};

}  // namespace sw::cuda
