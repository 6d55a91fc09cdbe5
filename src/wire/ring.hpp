// The ring: shared memory through which an official client posts without a system call and the GPU posts without the
// host. The host reserves a record and writes its header; kernels fill it and set its done flags; the sidecar copies
// finished records out, in order.
#pragma once

#include <atomic>

#include "core/posix.hpp"

namespace sw {

inline constexpr int ring_version = 1;

/// The first page of the ring's memory. Cursors count bytes from the start and never wrap.
struct RingHeader {
  alignas(64) std::atomic<std::uint64_t> written;   // client stores, release
  alignas(64) std::atomic<std::uint64_t> consumed;  // sidecar stores, release
};
static_assert(sizeof(RingHeader) == 128);

inline constexpr std::size_t ring_header_bytes = 4096;

enum class RecordKind : std::uint32_t { padding, batch, line };  // NOLINT(performance-enum-size): a shared layout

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
};
static_assert(sizeof(RecordHeader) == RecordHeader::alignment);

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
  static Checked<std::pair<RingWriter, Fd>> create(std::size_t capacity);

  /// Any record up to this size fits once the ring is empty.
  [[nodiscard]] std::size_t largest_record() const { return capacity_ / 2; }

  [[nodiscard]] bool half_empty() const { return written_ - cursors().consumed.load() <= capacity_ / 2; }

  /// Nothing if there is no room now.
  std::optional<Slot> reserve(const RecordHeader& header, std::string_view description);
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

/// A private copy of a record, so that the client cannot change it after it has been checked.
struct Record {
  RecordHeader header;
  std::shared_ptr<std::byte[]> bytes;
  bool finished = false;  // if not, `bytes` ends with the description

  [[nodiscard]] std::string_view description() const {
    return {reinterpret_cast<const char*>(bytes.get()) + sizeof header, header.description_bytes};
  }
};

/// The sidecar's side. It trusts nothing in the shared memory.
class RingReader {
 public:
  static Result<RingReader> attach(int fd);

  /// The oldest record, finished or not, without taking it. Nothing if the ring is empty.
  Result<std::optional<Record>> peek();

  [[nodiscard]] bool empty() const { return waiting() == 0; }

  /// Gives back the space of the record that `peek` returned.
  void pop(const Record& record);

  /// From now on, records written later are not seen. A trainer that goes on posting cannot keep a drain from ending.
  void seal();
  [[nodiscard]] bool sealed() const { return sealed_at_ != UINT64_MAX; }

 private:
  [[nodiscard]] RingHeader& cursors() const { return *reinterpret_cast<RingHeader*>(memory_.data()); }

  [[nodiscard]] std::uint64_t waiting() const {
    return std::min(cursors().written.load(std::memory_order_acquire), sealed_at_) - consumed_;
  }

  Mapping memory_;
  std::size_t capacity_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t sealed_at_ = UINT64_MAX;
};

}  // namespace sw
