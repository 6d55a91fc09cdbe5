#include "pipeline/epoch_size.hpp"

#include <fmt/format.h>

namespace sw {

std::optional<std::string> EpochSize::check(const event::Meet& end, std::span<const Amount> amounts, bool stopping,
                                            int rank) {
  const auto items = std::exchange(items_, std::nullopt);
  std::int64_t batches = 0;
  std::int64_t rows = 0;
  for (const Amount& amount : amounts) {
    batches = std::max(batches, amount.batches);
    rows = std::max(rows, amount.rows);
  }

  const auto fits = [&](const Amount& amount) {
    return amount.rows == items || amount.batches == items || amount.weight == static_cast<double>(*items);
  };
  if (items && (amounts.empty() ? *items > 0 : std::ranges::none_of(amounts, fits))) {
    return fmt::format("start gave {} items, and rank {} logged {}", *items, rank, rows > 0 ? rows : batches);
  }
  if (!end.sets_size || batches == 0) return std::nullopt;
  if (!items && (end.may_be_short || (stopping && end.asked())) && batches < fewest_batches_) {
    return fmt::format("rank {} left it after {} batches, and no earlier epoch had fewer than {}", rank, batches,
                       *fewest_batches_);
  }
  if (!end.doubt) fewest_batches_ = std::min(batches, fewest_batches_.value_or(batches));
  return std::nullopt;
}

}  // namespace sw
