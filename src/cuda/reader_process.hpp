// The only process of the sidecar that holds a CUDA context. It only copies, and the daemon may kill it at any time.
#pragma once

namespace sw::cuda {

/// Answers requests on `reader_socket` until the daemon closes it.
void serve_reads();

}  // namespace sw::cuda
