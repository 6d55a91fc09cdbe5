#include "metrics/accumulator.hpp"

#include "metrics/families.hpp"

namespace sw {

std::unique_ptr<Accumulator> make_accumulator(const MetricSpec& metric) {
  switch (metric.kind) {
    case Kind::accuracy:
    case Kind::top_k_accuracy:
    case Kind::cross_entropy:
    case Kind::perplexity:
    case Kind::hamming: return make_row_mean(metric);
    case Kind::calibration_error: return make_calibration(metric);
    case Kind::precision:
    case Kind::recall:
    case Kind::f1:
    case Kind::fbeta:
    case Kind::iou:
    case Kind::dice:
    case Kind::mcc: return make_class_counts(metric);
    case Kind::confusion_matrix: return make_confusion(metric);
    case Kind::auroc:
    case Kind::average_precision: return make_ranking(metric);
    case Kind::mse:
    case Kind::rmse:
    case Kind::mae:
    case Kind::psnr: return make_error_mean(metric);
    case Kind::r2: return make_r2(metric);
    case Kind::cer:
    case Kind::wer:
    case Kind::rouge_l: return make_alignment(metric);
    case Kind::bleu: return make_bleu(metric);
    case Kind::ssim:
    case Kind::ms_ssim: return make_ssim(metric);
    case Kind::stats: break;
  }
  return make_stats(metric);
}

}  // namespace sw
