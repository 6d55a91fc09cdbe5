// Digests the shown step points of a series without reading them all.
#pragma once

#include <map>

#include "store/digest.hpp"
#include "store/spans.hpp"

namespace sw {

/// Its calls throw SqliteError.
class DigestReader {
 public:
  using Strand = std::pair<std::int64_t, std::int64_t>;  // an attempt and a rank

  explicit DigestReader(Sqlite& database);

  std::map<Strand, Digest> read(std::int64_t series);

 private:
  struct Search {
    std::int64_t series;
    Strand strand;
    const Spans& spans;
    Digest found;
  };

  Digest digest(std::int64_t series, const Strand& strand, const Spans& spans);

  /// Adds the chunks from `first` to `last`, through nodes of `level` or below.
  void cover(Search& search, std::int64_t level, std::int64_t first, std::int64_t last);

  static void add_points(Search& search, std::string_view points);

  Sqlite& database_;
  Statement next_strand_;
  Statement chunks_;
  Statement open_points_;
  std::optional<Statement> top_level_;  // none where a release without digests wrote all
  std::optional<Statement> nodes_;
  std::map<Strand, std::string> open_;  // the open point of each strand of the series that is being read
};

}  // namespace sw
