#include "store/node_folders.hpp"

#include <charconv>
#include <set>
#include <string>

namespace sw {
namespace {

constexpr std::string_view prefix = "node-";

}  // namespace

std::filesystem::path node_folder(const std::filesystem::path& run_dir, int node) {
  return node == 0 ? run_dir : run_dir / (std::string(prefix) + std::to_string(node));
}

int node_of(const std::filesystem::path& folder) {
  const std::string name = folder.filename();
  int node = 0;
  if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), node);
  return node;
}

std::vector<std::filesystem::path> folders_with(const std::filesystem::path& run_dir, const char* file) {
  std::set<int> nodes{0};
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(run_dir, ignored)) nodes.insert(node_of(entry.path()));
  std::vector<std::filesystem::path> folders;
  for (const int node : nodes) {
    const std::filesystem::path folder = node_folder(run_dir, node);
    if (std::filesystem::exists(folder / file, ignored)) folders.push_back(folder);
  }
  return folders;
}

}  // namespace sw
