// Digests the shown step points of a series without reading them all.
#pragma once

#include <set>

#include <map>

#include "store/digest.hpp"
#include "store/lineage.hpp"

namespace sw {

/// Its calls throw SqliteError.
class DigestReader {
 public:
  using Strand = HiddenSteps::Strand;

  DigestReader(Sqlite& database, const Lineage& lineage);

  /// Adds the attempts of which some points are hidden to `attempts_hidden`.
  std::map<Strand, Digest> read(const StoredSeries& stored, std::set<std::int64_t>& attempts_hidden);

 private:
  struct Search {
    std::int64_t series;
    Strand strand;
    const HiddenSteps& hidden;
    Digest found;
  };

  Digest digest(std::int64_t series, const Strand& strand, const HiddenSteps& hidden);

  /// Adds the chunks from `first` to `last`, through nodes of `level` or below.
  void cover(Search& search, std::int64_t level, std::int64_t first, std::int64_t last);

  void add_points(Search& search, std::string_view points) const;

  Sqlite& database_;
  const Lineage& lineage_;
  Statement next_strand_;
  Statement chunks_;
  Statement open_points_;
  std::optional<Statement> top_level_;  // none where a release without digests wrote all
  std::optional<Statement> nodes_;
  std::map<Strand, std::string> open_;  // the open point of each strand of the series that is being read
};

}  // namespace sw
