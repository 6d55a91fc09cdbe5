#include "postmortem/inspect.hpp"

namespace sw {
namespace {

Dtype index_dtype(int bytes_each) {
  if (bytes_each == 1) return Dtype::u8;
  if (bytes_each == 2) return Dtype::i16;
  return bytes_each == 4 ? Dtype::i32 : Dtype::i64;
}

/// The exponent bits of every element in a word.
std::uint64_t exponents_of(std::string_view dtype) {
  if (dtype == "F64") return 0x7FF0'0000'0000'0000;
  if (dtype == "F32") return 0x7F80'0000'7F80'0000;
  if (dtype == "F16") return 0x7C00'7C00'7C00'7C00;
  return dtype == "BF16" ? 0x7F80'7F80'7F80'7F80 : 0;
}

}  // namespace

void find_bad_indices(const IndexNote& note, std::span<const std::byte> elements, std::int64_t first,
                      Offenders& found) {
  const Dtype dtype = index_dtype(note.indices.bytes_each);
  for (std::int64_t i = 0; i < std::ssize(elements) / note.indices.bytes_each; ++i) {
    const std::int64_t value = load_integer(elements.data(), dtype, i);
    // An input whose use is not known may be labels, and these are what labels are padded with.
    const bool ignored = note.guess ? value == -1 || value == -100 : value == note.ignore_index;
    if (ignored || (value >= 0 && value < note.bound)) continue;
    if (found.count++ == 0 || first + i < found.first) found = {found.count, first + i, value};
  }
}

bool holds_non_finite(std::string_view dtype, std::span<const std::byte> elements) {
  // Adding 1 to an exponent carries out of it only if all its bits are set.
  const std::uint64_t exponents = exponents_of(dtype);
  const std::uint64_t ones = exponents & ~(exponents << 1U);
  const std::int64_t words = std::ssize(elements) / 8;
  std::uint64_t rest = 0;
  std::ranges::copy(elements.subspan(words * 8), reinterpret_cast<std::byte*>(&rest));
  std::uint64_t sums = (rest & exponents) + ones;
  for (std::int64_t i = 0; i < words; ++i) sums |= (load_stored<std::uint64_t>(elements.data(), i) & exponents) + ones;
  return (sums & ~exponents) != 0;
}

}  // namespace sw
