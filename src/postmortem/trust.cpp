#include "postmortem/trust.hpp"

#include "cuda/errors.hpp"

namespace sw {

Verdict judge(const Testimony& testimony) {
  constexpr int assert_failed = 710;  // the one fault that stops a kernel before it does harm
  const auto& [before, after, snapshot, doubt, cuda, hardware, non_finite] = testimony;
  if (before != after || before.settled > snapshot) return {Trust::torn, "the GPU went on updating during the copy"};
  if (before.begun > before.settled) return {Trust::torn, "the GPU stopped inside the optimizer's update"};
  if (!hardware.empty()) return {Trust::suspect, "the GPU reported " + hardware};
  if (cuda != 0 && cuda != assert_failed) {
    const Cause cause = cuda::execution_cause(cuda, "", true);
    return {Trust::suspect,
            fmt::format("before {}, a kernel may have written where it should not", *cause.find<std::string>("name"))};
  }
  if (!non_finite.empty()) return {Trust::suspect, non_finite + " holds a NaN or an infinity"};
  if (before.settled < snapshot) return {Trust::unknown, "the GPU had not reached the call of guard"};
  if (!doubt.empty()) return {Trust::unknown, doubt};
  return {};
}

}  // namespace sw
