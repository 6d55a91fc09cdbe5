// The one argument of every kernel, and the kernels' names.
#pragma once

#include "reduce/summary.hpp"

namespace sw {

/// One launch summarises at most one pass and copies a few small tensors, which is all that a usual `log` needs.
struct Launch {
  static constexpr int threads = 256;
  static constexpr int most_copies = 4;

  RowJob rows;
  CopyJob copies[most_copies];
  std::int32_t copy_count = 0;
  std::int32_t lanes = 1;  // threads that share a row: 1, 32 or `threads`

  /// One byte for each block, set when all that the block wrote is visible to the host. With a flag each, blocks need
  /// no counter in device memory, and launches on several streams share nothing.
  std::uint8_t* done = nullptr;
};

/// The first three read dense rows 16 bytes at a time. The last takes any dtype and any strides.
enum class Kernel : std::uint8_t { f32, f16, bf16, any };
inline constexpr const char* kernel_names[] = {"stepwatch_rows_f32", "stepwatch_rows_f16", "stepwatch_rows_bf16",
                                               "stepwatch_rows_any"};

}  // namespace sw
