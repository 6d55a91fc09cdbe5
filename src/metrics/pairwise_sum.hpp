// Sums in the order that NumPy does, so that an average over classes equals scikit-learn's to the last bit.
#pragma once

#include <array>
#include <span>

namespace sw {

inline double pairwise_sum(std::span<const double> terms) {
  constexpr std::size_t lanes = 8;
  constexpr std::size_t longest_leaf = 128;
  if (terms.size() > longest_leaf) {
    const std::size_t half = terms.size() / 2 / lanes * lanes;
    return pairwise_sum(terms.first(half)) + pairwise_sum(terms.subspan(half));
  }
  const std::size_t whole = terms.size() / lanes * lanes;
  std::array<double, lanes> sums{};
  for (std::size_t i = 0; i < whole; ++i) sums.at(i % lanes) += terms[i];
  double sum = ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
  for (const double term : terms.subspan(whole)) sum += term;
  return sum;
}

}  // namespace sw
