// A run on several nodes: the first writes the run's folder, and node K writes node-K within it.
#pragma once

#include <filesystem>
#include <vector>

namespace sw {

std::filesystem::path node_folder(const std::filesystem::path& run_dir, int node);
int node_of(const std::filesystem::path& folder);

/// The run's folder and those of its nodes, in the order of the nodes, as far as they hold `file`.
std::vector<std::filesystem::path> folders_with(const std::filesystem::path& run_dir, const char* file);

}  // namespace sw
