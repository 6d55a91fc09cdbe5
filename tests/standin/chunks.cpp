// Virtual memory, as PyTorch's expandable segments use it. A chunk's handle is the descriptor of its memory file.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/posix.hpp"
#include "state.hpp"

namespace standin {
namespace {

/// The size of each range, by its address. The host's view of a range lies right after it.
std::map<Address, std::size_t> ranges;

int copy_of(Chunk file) { return ::fcntl(static_cast<int>(file), F_DUPFD_CLOEXEC, 0); }

}  // namespace
}  // namespace standin

using namespace standin;

STANDIN_API cuMemAddressReserve(Address* address, std::size_t size, std::size_t /*alignment*/, Address /*wanted*/,
                                std::uint64_t /*flags*/) {
  *address = address_of(::mmap(nullptr, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::scoped_lock lock(state().mutex);
  ranges[*address] = size;
  return success;
}

STANDIN_API cuMemCreate(Chunk* chunk, std::size_t size, const void* /*properties*/, std::uint64_t /*flags*/) {
  *chunk = sw::make_memory_file("standin", size)->release();
  return success;
}

STANDIN_API cuMemMap(Address address, std::size_t size, std::size_t /*offset*/, Chunk chunk, std::uint64_t /*flags*/) {
  const std::scoped_lock lock(state().mutex);
  std::byte* view = pointer_to(address + std::prev(ranges.upper_bound(address))->second);
  if (::mmap(view, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, static_cast<int>(chunk), 0) == MAP_FAILED) {
    return invalid_value;
  }
  state().memory[address] = {view, size, copy_of(chunk), ++state().allocations, Allocation::Kind::chunk};
  return success;
}

STANDIN_API cuMemSetAccess(Address address, std::size_t size, const Access* /*access*/, std::size_t /*count*/) {
  return translate(address, size) ? success : invalid_value;
}

// These two work even after poison.
STANDIN_API cuMemRetainAllocationHandle(Chunk* chunk, Address address) {
  const auto found = find(address);
  if (!found || found->second.kind != Allocation::Kind::chunk) return invalid_value;
  *chunk = copy_of(found->second.file);
  return success;
}

STANDIN_API cuMemExportToShareableHandle(int* file, Chunk chunk, int /*type*/, std::uint64_t /*flags*/) {
  *file = copy_of(chunk);
  return *file < 0 ? invalid_value : success;
}

STANDIN_API cuMemImportFromShareableHandle(Chunk* chunk, std::intptr_t file, int /*type*/) {
  *chunk = copy_of(file);
  return context_status();
}

STANDIN_API cuMemRelease(Chunk chunk) { return ::close(static_cast<int>(chunk)) == 0 ? success : invalid_value; }
