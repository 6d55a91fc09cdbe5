#include "store/digest.hpp"

namespace sw {

std::vector<DigestNode> DigestTree::add(std::int64_t chunk, const Digest& digest) {
  constexpr int fan_out = 16;
  constexpr std::int64_t leaf_points = 4096;  // so a reader goes through few points that no digest covers
  std::vector<DigestNode> filled;
  DigestNode child{.first_chunk = chunk, .last_chunk = chunk, .digest = digest};
  for (int level = 0;; ++level) {
    if (level == std::ssize(open_)) open_.push_back({level});
    DigestNode& node = open_[level];
    if (node.children++ == 0) node.first_chunk = child.first_chunk;
    node.last_chunk = child.last_chunk;
    node.digest.merge(child.digest);
    if (node.children < fan_out && (level > 0 || node.digest.count < leaf_points)) return filled;
    child = filled.emplace_back(std::exchange(node, {level}));
  }
}

}  // namespace sw
