#include "store/history.hpp"

#include <nlohmann/json.hpp>

#include "store/schema.hpp"
#include "wire/json.hpp"

namespace sw {
namespace {

/// The train step places an end best, since a split may end many times in one epoch of training.
void cut_back(std::vector<EpochScore>& history, const Resume& resume) {
  std::erase_if(history, [&](const EpochScore& score) {
    return score.step > 0 && resume.step > 0 ? score.step > resume.step : score.epoch > resume.epoch;
  });
}

std::vector<EpochScore> scores_of(Sqlite& database, std::int64_t attempt, const Goal& goal) {
  std::vector<EpochScore> scores;
  Statement ends = database.prepare("SELECT epoch, step FROM split_ends WHERE attempt = ? AND split = ? ORDER BY id");
  Statement values = database.prepare(
      "SELECT epoch, step, value, incomplete FROM epochs JOIN series ON series.id = series "
      "WHERE attempt = ? AND split = ? AND metric = ? ORDER BY epochs.id");
  bool has_value = values.with(attempt, goal.split, goal.metric).step();
  for (ends.with(attempt, goal.split); ends.step();) {
    EpochScore& score = scores.emplace_back(EpochScore{ends.integer(0), ends.integer(1)});
    if (!has_value || values.integer(0) != score.epoch || values.integer(1) != score.step) continue;
    score.value = number_from_json(parse_json(values.bytes(2), Source::own).value_or(Json()));
    score.complete = values.is_null(3);
    has_value = values.step();
  }
  return scores;
}

}  // namespace

Checked<std::vector<EpochScore>> read_history(const std::filesystem::path& run_dir, const Goal& goal,
                                              const Resume& resume) try {
  Sqlite database = open_database(run_dir, Sqlite::Mode::existing);
  std::vector<EpochScore> history;
  Statement attempts = database.prepare(
      "SELECT attempt, step, epoch FROM attempts LEFT JOIN resumes USING (attempt) "
      "WHERE attempt < (SELECT max(attempt) FROM attempts) ORDER BY attempt");
  while (attempts.step()) {
    const std::vector<EpochScore> own = scores_of(database, attempts.integer(0), goal);
    if (own.empty()) continue;  // it died at its start, so the checkpoint is not its own
    if (attempts.is_null(1)) history.clear();
    cut_back(history, {attempts.integer(1), attempts.integer(2)});
    history.insert(history.end(), own.begin(), own.end());
  }
  cut_back(history, resume);
  return history;
} catch (const SqliteError& error) {
  return fail_to_read(run_dir, error);
}

}  // namespace sw
