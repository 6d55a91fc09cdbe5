// The accumulators, each defined in the file of its name.
#pragma once

#include "metrics/accumulator.hpp"

namespace sw {

std::unique_ptr<Accumulator> make_row_mean(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_calibration(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_class_counts(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_confusion(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_ranking(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_error_mean(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_r2(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_alignment(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_bleu(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_ssim(const MetricSpec& metric);
std::unique_ptr<Accumulator> make_stats(const MetricSpec& metric);

}  // namespace sw
