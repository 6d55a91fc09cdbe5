// The compiled kernels, embedded in the program.
#pragma once

namespace sw {

/// A fat binary for cuModuleLoadData, or null in a build without the CUDA toolkit.
const void* kernel_image();

}  // namespace sw
