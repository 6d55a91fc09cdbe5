#include "wire/serving_socket.hpp"

#include "wire/ring.hpp"

namespace sw {
namespace {

/// FNV-1a. Unlike std::hash, it is the same in every build.
std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  return hash;
}

}  // namespace

OrCause<std::filesystem::path> socket_serving(const std::filesystem::path& dir) {
  std::error_code error;
  const auto full = std::filesystem::weakly_canonical(std::filesystem::absolute(dir, error), error) / "";
  if (error) return fail_system("resolving " + dir.string(), error.value());
  return private_folder().map([&](const auto& folder) {
    return folder / fmt::format("{:016x}-{}.sock", stable_hash(full.native()), ring_version);
  });
}

}  // namespace sw
