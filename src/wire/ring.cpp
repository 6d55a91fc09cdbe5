#include "wire/ring.hpp"

#include <sys/mman.h>

#include <cstring>

namespace sw {
namespace {

bool all_set(std::uint8_t* flags, std::size_t count) {
  // The last block tends to finish last, so an unfinished record is usually told from one flag.
  for (std::size_t i = count; i-- > 0;) {
    if (std::atomic_ref(flags[i]).load(std::memory_order_acquire) == 0) return false;
  }
  return true;
}

}  // namespace

Checked<std::pair<RingWriter, Fd>> RingWriter::create(std::size_t capacity) {
  RingWriter writer;
  writer.capacity_ = capacity;
  auto file = make_memory_file("stepwatch-ring", ring_header_bytes + capacity);
  if (!file) return pass_on(file);
  auto memory = Mapping::of(file->get(), ring_header_bytes + capacity);
  if (!memory) return pass_on(memory);
  ::madvise(memory->data(), memory->size(), MADV_DONTFORK);
  writer.memory_ = std::move(*memory);
  return std::pair(std::move(writer), std::move(*file));
}

std::byte* RingWriter::at(std::uint64_t cursor) const {
  return memory_.data() + ring_header_bytes + cursor % capacity_;
}

std::optional<RingWriter::Slot> RingWriter::reserve(const RecordHeader& header, std::string_view description) {
  // A record is never cut by the end of the ring: a kernel needs it in one piece.
  const std::uint64_t left = capacity_ - written_ % capacity_;
  const std::uint64_t start = header.bytes() <= left ? written_ : written_ + left;
  const std::uint64_t end = start + header.bytes();
  if (end - consumed_ > capacity_) consumed_ = cursors().consumed.load(std::memory_order_acquire);
  if (end - consumed_ > capacity_) return std::nullopt;

  if (start != written_) new (at(written_)) RecordHeader{.payload_bytes = left - sizeof(RecordHeader)};
  std::byte* record = at(start);
  const Slot slot{new (record) RecordHeader(header), reinterpret_cast<std::uint8_t*>(record + header.flags_at()),
                  record + header.payload_at(), end};
  std::memcpy(record + sizeof header, description.data(), description.size());
  std::memset(slot.flags, 0, header.flag_count);
  return slot;
}

void RingWriter::publish(const Slot& slot) {
  written_ = slot.end;
  cursors().written.store(written_, std::memory_order_release);
}

bool RingWriter::finished(const Slot& slot) const {
  return cursors().consumed.load(std::memory_order_acquire) >= slot.end || all_set(slot.flags, slot.header->flag_count);
}

Result<RingReader> RingReader::attach(int fd) {
  auto memory = Mapping::of_sealed(fd);
  if (!memory) return refuse(Refusal::bad_request, "the ring cannot be mapped: {}", memory.error().message);
  const std::size_t size = memory->size();
  if (size <= ring_header_bytes || size % RecordHeader::alignment != 0) {
    return refuse(Refusal::bad_request, "{} bytes is not a size that a ring can have", size);
  }

  RingReader reader;
  reader.memory_ = std::move(*memory);
  reader.capacity_ = size - ring_header_bytes;
  return reader;
}

Result<std::optional<Record>> RingReader::peek() {
  for (;;) {
    const std::uint64_t waiting = this->waiting();
    if (waiting == 0) return std::nullopt;
    std::byte* start = memory_.data() + ring_header_bytes + consumed_ % capacity_;
    Record record;
    std::memcpy(&record.header, start, sizeof record.header);
    const RecordHeader& header = record.header;
    const std::uint64_t room = std::min<std::uint64_t>(waiting, capacity_ - consumed_ % capacity_);
    if (waiting > capacity_ || header.kind > RecordKind::line || header.payload_bytes > room || header.bytes() > room) {
      return refuse(Refusal::bad_request, "the ring is damaged at byte {}: something in the trainer wrote over it",
                    consumed_);
    }
    if (header.kind == RecordKind::padding) {
      pop(record);
      continue;
    }
    record.finished = all_set(reinterpret_cast<std::uint8_t*>(start + header.flags_at()), header.flag_count);
    const std::size_t size = record.finished ? header.bytes() : header.flags_at();
    record.bytes.reset(new std::byte[size]);
    std::memcpy(record.bytes.get(), start, size);
    return record;
  }
}

void RingReader::seal() { sealed_at_ = std::min(cursors().written.load(std::memory_order_acquire), sealed_at_); }

void RingReader::pop(const Record& record) {
  consumed_ += record.header.bytes();
  cursors().consumed.store(consumed_, std::memory_order_release);
}

}  // namespace sw
