// Sync: waits until a batch's tensors are ready, and brings their elements to this process.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cuda/reader.hpp"
#include "pipeline/stages.hpp"

namespace sw {
namespace {

/// Copies rather than maps: a trainer that shrank a mapped object would kill the sidecar with SIGBUS.
Checked<void> copy_shared_memory(Tensor& tensor, const ShmSource& source) {
  const Fd object(::shm_open(source.name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0));
  struct stat status{};
  if (!object || ::fstat(object.get(), &status) != 0)
    return fail_system(fmt::format("shm_open({})", source.name), errno);
  if (auto fits = check_fits(tensor, source.offset, status.st_size); !fits) return fits;

  const Extent extent = tensor.extent();
  const std::shared_ptr<std::byte[]> bytes(new (std::nothrow) std::byte[extent.bytes()]);
  if (!bytes) return fail_system(fmt::format("allocating {} bytes for {}", extent.bytes(), tensor.name), ENOMEM);
  const std::int64_t start = source.offset + extent.begin;
  const auto got = read_at(object.get(), {bytes.get(), static_cast<std::size_t>(extent.bytes())}, start);
  if (!got) return pass_on(got);
  tensor.data = bytes.get() - extent.begin;
  tensor.owner = bytes;
  return check_fits(tensor, source.offset, start + static_cast<std::int64_t>(*got));
}

Checked<void> check_fetchable(const Tensor& tensor, std::int64_t offset, std::int64_t& fetched) {
  const std::int64_t bytes = tensor.extent().bytes();
  if (bytes > limits::fetched_bytes - fetched) {
    return fail(
        Code::out_of_range,
        fmt::format("{} spans {} bytes, and the limit for one batch is {}", tensor.name, bytes, limits::fetched_bytes),
        {{"tensor", tensor.name}, {"needed", fetched + bytes}, {"available", limits::fetched_bytes}});
  }
  fetched += bytes;
  return check_aligned(tensor, offset);
}

class Sync final : public Processor {
 public:
  explicit Sync(const RunContext& run) : run_(run) {}

  void process(Event& event) override {
    if (const auto* change = std::get_if<event::RankChange>(&event.body); change && !is_open(change->state)) {
      reader_.stop();
    }
    auto* batch = std::get_if<Batch>(&event.body);
    if (batch == nullptr) return;
    auto ready = batch->not_ready ? tl::unexpected(*batch->not_ready) : fetch_all(*batch);
    if (ready) return;
    event.withheld = true;
    event.fail_batch(std::nullopt, std::move(ready.error()));
  }

 private:
  /// A tensor that is badly described becomes unreadable, which fails only what reads it.
  Checked<void> fetch_all(Batch& batch) {
    std::int64_t fetched = 0;
    for (Tensor& tensor : batch.tensors) {
      const auto* shm = std::get_if<ShmSource>(&tensor.source);
      const auto* cuda = std::get_if<CudaSource>(&tensor.source);
      if ((shm == nullptr && cuda == nullptr) || tensor.count() == 0) continue;
      auto readable = check_fetchable(tensor, shm ? shm->offset : cuda->offset, fetched);
      if (readable && shm) readable = copy_shared_memory(tensor, *shm);
      if (!readable) {
        tensor.unreadable = std::move(readable.error());
      } else if (cuda) {
        run_.diagnostics.warn(tensor.name,
                              "copied from the GPU by a reader process with a CUDA context of its own; the official "
                              "clients summarise it in place");
        auto ready = reader_.fetch(tensor, *cuda, Seconds(run_.deadlines.read_seconds), run_.abandoned);
        if (!ready) return ready;
      }
    }
    return {};
  }

  RunContext run_;
  cuda::Reader reader_;
};

}  // namespace

std::unique_ptr<Processor> make_sync(const RunContext& run) { return std::make_unique<Sync>(run); }

}  // namespace sw
