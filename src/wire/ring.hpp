// The ring: shared memory through which an official client posts without a system call and the GPU posts without the
// host. The host reserves a record and writes its header; kernels fill it and set its done flags; the sidecar copies
// finished records out, in order. It is also the replay log: a record stays, in the ring or in the spill, until the
// sidecar has saved a state that includes it.
#pragma once

#include <atomic>

#include "base/posix.hpp"

namespace sw {

/// A client and a sidecar must have the same.
inline constexpr int ring_version = 7;

/// The first page of the ring's memory. Cursors count bytes from the start and never wrap.
struct RingHeader {
  alignas(64) std::atomic<std::uint64_t> written;   // client stores, release
  alignas(64) std::atomic<std::uint64_t> consumed;  // client stores, release: what lies before is released or spilled
  std::uint64_t spill_bytes;                        // client stores, once: a multiple of the ring's capacity
  alignas(64) std::atomic<std::uint64_t> released;  // sidecar stores, release: no sidecar will need what lies before
  std::atomic<std::uint64_t> heartbeat;             // sidecar changes it at least ten times a second
  std::atomic<std::uint64_t> work;                  // sidecar changes it while it is working through the run's backlog
};
static_assert(sizeof(RingHeader) == 192);

inline constexpr std::size_t ring_header_bytes = 4096;

// NOLINTNEXTLINE(performance-enum-size): a shared layout
enum class RecordKind : std::uint32_t { padding, batch, line, watch };

/// Written by the client's host. It is followed by the description, the done flags and the payload.
struct RecordHeader {
  static constexpr std::size_t alignment = 32;

  RecordKind kind = RecordKind::padding;
  std::uint32_t description_bytes = 0;
  std::uint32_t flag_count = 0;
  std::int32_t launch_status = 0;  // the CUDA error, if a kernel that was to fill the record did not start
  std::uint64_t payload_bytes = 0;
  std::int64_t time_ns = 0;

  static constexpr std::uint64_t aligned(std::uint64_t bytes) {
    return (bytes + alignment - 1) / alignment * alignment;
  }
  [[nodiscard]] std::uint64_t flags_at() const { return sizeof(RecordHeader) + std::uint64_t{description_bytes}; }
  [[nodiscard]] std::uint64_t payload_at() const { return aligned(flags_at() + flag_count); }
  [[nodiscard]] std::uint64_t bytes() const { return payload_at() + aligned(payload_bytes); }

  /// For a header that anything may have written over.
  [[nodiscard]] bool fits(std::uint64_t room) const {
    return kind <= RecordKind::watch && payload_bytes <= room && bytes() <= room;
  }
};
static_assert(sizeof(RecordHeader) == RecordHeader::alignment);

/// True once every done flag of the record at `start` is set.
bool is_finished(std::byte* start, const RecordHeader& header);

/// The client's side. One thread at a time.
class RingWriter {
 public:
  /// A record that the sidecar cannot see yet. Its flags are clear.
  struct Slot {
    RecordHeader* header;
    std::uint8_t* flags;
    std::byte* payload;
    std::uint64_t end;  // the cursor after it
  };

  /// Gives the descriptor to pass to the sidecar too.
  static OrCause<std::pair<RingWriter, Fd>> create(std::size_t capacity);

  /// Any record up to this size fits once the ring is empty.
  [[nodiscard]] std::size_t largest_record() const { return capacity_ / 2; }

  [[nodiscard]] bool half_empty() const { return written_ - cursors().consumed.load() <= capacity_ / 2; }

  /// Nothing if there is no room now, with `kept_free` bytes to spare.
  std::optional<Slot> reserve(const RecordHeader& header, std::string_view description, std::uint64_t kept_free = 0);

  /// The bytes that no sidecar has released, in the ring and in its spill.
  [[nodiscard]] std::uint64_t backlog() const { return written_ - cursors().released.load(std::memory_order_relaxed); }
  void publish(const Slot& slot);

  /// True once no kernel will touch a published record, or the tensors that it was made from, again.
  [[nodiscard]] bool finished(const Slot& slot) const;

  [[nodiscard]] Mapping& memory() { return memory_; }

 private:
  [[nodiscard]] RingHeader& cursors() const { return *reinterpret_cast<RingHeader*>(memory_.data()); }
  [[nodiscard]] std::byte* at(std::uint64_t cursor) const;

  Mapping memory_;
  std::size_t capacity_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t consumed_ = 0;  // as last seen
};

}  // namespace sw
