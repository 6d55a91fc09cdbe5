#include "store/digest_reader.hpp"

#include "core/limits.hpp"

namespace sw {

DigestReader::DigestReader(Sqlite& database, const Lineage& lineage)
    : database_(database),
      lineage_(lineage),
      next_strand_(database.prepare("SELECT attempt, rank FROM chunks WHERE series = ? AND (attempt, rank) >= (?, ?) "
                                    "ORDER BY attempt, rank LIMIT 1")),
      chunks_(database.prepare("SELECT points FROM chunks WHERE series = ? AND attempt = ? AND rank = ? "
                               "AND id BETWEEN ? AND ? ORDER BY id")),
      open_points_(database.prepare("SELECT attempt, rank, point FROM open_points WHERE series = ?")) {
  if (!has_table(database, "digests")) return;
  top_level_ = database.prepare("SELECT max(level) FROM digests WHERE series = ? AND attempt = ? AND rank = ?");
  nodes_ = database.prepare(
      "SELECT first_chunk, last_chunk, digest FROM digests WHERE series = ? AND attempt = ? AND rank = ? AND level = ? "
      "AND first_chunk BETWEEN ? AND ? ORDER BY first_chunk");
}

std::map<DigestReader::Strand, Digest> DigestReader::read(const StoredSeries& stored,
                                                          std::set<std::int64_t>& attempts_hidden) {
  const std::int64_t series = stored.id;
  std::map<Strand, Digest> strands;
  database_.transaction([&] {
    open_.clear();
    for (open_points_.with(series); open_points_.step();) {
      const Strand strand{open_points_.integer(0), open_points_.integer(1)};
      open_[strand] = open_points_.bytes(2);
      strands[strand];
    }
    for (Strand from; next_strand_.with(series, from.first, from.second).step(); ++from.second) {
      const Strand found{next_strand_.integer(0), next_strand_.integer(1)};
      if (found < from || found.second >= limits::world_size) throw SqliteError("a chunk's attempt or rank is damaged");
      from = found;
      strands[from];
    }
    std::erase_if(strands, [&](const auto& entry) { return !lineage_.members().contains(entry.first.first); });
    const HiddenSteps hidden = lineage_.hidden_steps(database_, stored);
    for (auto& [strand, shown] : strands) {
      const Digest whole = shown = digest(series, strand, {});
      if (whole.count > 0 && hidden.hides_any(strand, 0, whole.highest_step)) {
        shown = digest(series, strand, hidden);
      }
      if (shown.count < whole.count) attempts_hidden.insert(strand.first);
    }
  });
  return strands;
}

Digest DigestReader::digest(std::int64_t series, const Strand& strand, const HiddenSteps& hidden) {
  constexpr std::int64_t highest_level = 16;  // 16^16 chunks
  std::int64_t level = -1;
  if (top_level_) {
    for (top_level_->with(series, strand.first, strand.second); top_level_->step();) level = top_level_->integer(0);
  }
  if (level > highest_level) throw SqliteError("a digest is damaged");
  Search search{series, strand, hidden};
  cover(search, level, 0, std::numeric_limits<std::int64_t>::max());
  add_points(search, open_[strand]);
  return search.found;
}

void DigestReader::cover(Search& search, std::int64_t level, std::int64_t first, std::int64_t last) {
  const auto [attempt, rank] = search.strand;
  if (level < 0) {
    for (chunks_.with(search.series, attempt, rank, first, last); chunks_.step();) add_points(search, chunks_.bytes(0));
    return;
  }
  std::vector<DigestNode> nodes;
  for (nodes_->with(search.series, attempt, rank, level, first, last); nodes_->step();) {
    nodes.push_back({.first_chunk = nodes_->integer(0),
                     .last_chunk = nodes_->integer(1),
                     .digest = stored_digest(nodes_->bytes(2))});
  }
  for (const DigestNode& node : nodes) {
    const Digest& digest = node.digest;
    if (!search.hidden.hides_any(search.strand, digest.lowest_step, digest.highest_step)) {
      search.found.merge(digest);
    } else if (!search.hidden.hides_all(search.strand, digest.lowest_step, digest.highest_step)) {
      cover(search, level - 1, node.first_chunk, node.last_chunk);
    }
    first = node.last_chunk + 1;
  }
  if (first <= last) cover(search, level - 1, first, last);  // what had not filled a node yet
}

void DigestReader::add_points(Search& search, std::string_view points) const {
  for_each_stored(points, [&](const StoredPoint& point) {
    const std::int64_t step =
        point.epoch >= 0 ? point.step : lineage_.place(search.strand.first, point.step, point.epoch).step;
    if (!search.hidden.hides(search.strand, step)) search.found.add(point);
  });
}

}  // namespace sw
