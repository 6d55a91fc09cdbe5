#include "core/failure.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace sw {

std::string Failure::message() const {
  if (metric) return fmt::format("{}/{}: {}", split, *metric, cause.message);
  return fmt::format("{}: sync failed: {}", split, cause.message);
}

bool Error::add(const Failure& failure) {
  const auto* tensor = failure.cause.find<std::string>("tensor");
  const auto* cuda = failure.cause.find<std::int64_t>("cuda");
  Key key{failure.split,         failure.metric,   failure.origin.rank,  failure.cause.code,
          tensor ? *tensor : "", cuda ? *cuda : 0, failure.cause.poisons};
  poisoned_ |= failure.cause.poisons;

  if (const auto found = folded_.find(key); found != folded_.end()) {
    FoldedFailure& folded = found->second;
    ++count_;
    ++folded.count;
    if (failure.origin < folded.first.origin) folded.first = failure;
    if (failure.origin >= folded.last_origin) {
      folded.last_origin = failure.origin;
      folded.last_step = failure.step;
    }
    return false;
  }
  if (folded_.size() >= limits::distinct_failures && !failure.cause.poisons) {
    ++omitted_;
    return false;
  }
  ++count_;
  folded_.emplace(std::move(key), FoldedFailure{failure, 1, failure.origin, failure.step, folded_.size()});
  return true;
}

std::vector<const FoldedFailure*> Error::oldest_first() const {
  std::vector<const FoldedFailure*> ordered;
  ordered.reserve(folded_.size());
  for (const auto& [key, folded] : folded_) ordered.push_back(&folded);
  std::ranges::sort(ordered, {}, [](const FoldedFailure* one) { return std::pair(one->first.origin, one->arrival); });
  return ordered;
}

std::string Error::message() const {
  std::vector<std::string> messages;
  for (const FoldedFailure* folded : oldest_first()) messages.push_back(folded->first.message());
  return error_message(count_, messages);
}

std::string error_message(std::int64_t count, const std::vector<std::string>& messages) {
  if (count == 1) return "Event processing failed: " + messages.front();
  std::string text = fmt::format("Event processing failed {} times:", count);
  for (const std::string& message : messages) text += "\n  " + printable(message);
  return text;
}

}  // namespace sw
