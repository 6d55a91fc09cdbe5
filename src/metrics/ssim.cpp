// ssim and ms_ssim: structural similarity under a Gaussian window, a mean over channels and then over images.
#include <cmath>

#include "core/pair_rules.hpp"
#include "metrics/families.hpp"
#include "metrics/mean_state.hpp"

namespace sw {
namespace {

/// One channel of one image.
struct Plane {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<double> pixels;

  Plane(std::int64_t rows, std::int64_t columns) : height(rows), width(columns), pixels(rows * columns) {}

  Plane(const Elements& images, std::int64_t index) : Plane(images.tensor().shape[2], images.tensor().shape[3]) {
    for (std::int64_t i = 0; i < height * width; ++i) pixels[i] = images.real(index * height * width + i);
  }

  /// Means of 2 x 2. An odd side gets a line of zeros in front, as in pytorch-msssim.
  [[nodiscard]] Plane halved() const {
    Plane half((height + 1) / 2, (width + 1) / 2);
    for (std::int64_t y = 0; y < height; ++y) {
      for (std::int64_t x = 0; x < width; ++x) {
        half.pixels[(y + height % 2) / 2 * half.width + (x + width % 2) / 2] += pixels[y * width + x] / 4;
      }
    }
    return half;
  }
};

/// Weighted sums over a window of the two planes, a and b.
struct Moments {
  double a = 0;
  double b = 0;
  double squares = 0;  // of both
  double product = 0;

  void add(const Moments& other, double weight) {
    a += weight * other.a;
    b += weight * other.b;
    squares += weight * other.squares;
    product += weight * other.product;
  }
};

std::array<double, ssim_window> gaussian_window() {
  constexpr double sigma = 1.5;
  std::array<double, ssim_window> weights{};
  double total = 0;
  for (std::int64_t i = 0; i < ssim_window; ++i) {
    const double distance = static_cast<double>(2 * i + 1 - ssim_window) / 2;
    total += weights[i] = std::exp(-distance * distance / (2 * sigma * sigma));
  }
  for (double& weight : weights) weight /= total;
  return weights;
}

struct Similarity {
  double whole = 0;
  double structure = 0;  // and contrast: all but the brightness
};

/// The mean over the windows that lie wholly within the planes.
Similarity compare(const Plane& one, const Plane& other, double data_range) {
  static const auto weights = gaussian_window();
  const double c1 = std::pow(0.01 * data_range, 2);
  const double c2 = std::pow(0.03 * data_range, 2);
  Similarity sum;
  std::vector<Moments> columns;
  for (std::int64_t top = 0; top + ssim_window <= one.height; ++top) {
    columns.assign(one.width, {});
    for (std::int64_t y = 0; y < ssim_window; ++y) {
      const double* a = &one.pixels[(top + y) * one.width];
      const double* b = &other.pixels[(top + y) * one.width];
      for (std::int64_t x = 0; x < one.width; ++x) {
        columns[x].add({a[x], b[x], a[x] * a[x] + b[x] * b[x], a[x] * b[x]}, weights[y]);
      }
    }
    for (std::int64_t left = 0; left + ssim_window <= one.width; ++left) {
      Moments mean;
      for (std::int64_t x = 0; x < ssim_window; ++x) mean.add(columns[left + x], weights[x]);
      const double squared_means = mean.a * mean.a + mean.b * mean.b;
      const double structure = (2 * (mean.product - mean.a * mean.b) + c2) / (mean.squares - squared_means + c2);
      sum.structure += structure;
      sum.whole += structure * (2 * mean.a * mean.b + c1) / (squared_means + c1);
    }
  }
  const auto windows = static_cast<double>((one.height - ssim_window + 1) * (one.width - ssim_window + 1));
  return {sum.whole / windows, sum.structure / windows};
}

double compare_at_each_scale(Plane one, Plane other, double data_range) {
  // The exponents of Wang, Simoncelli and Bovik (2003).
  constexpr std::array<double, ms_ssim_scales> exponents{0.0448, 0.2856, 0.3001, 0.2363, 0.1333};
  double product = 1;
  for (int scale = 0; scale < ms_ssim_scales; ++scale) {
    const Similarity similarity = compare(one, other, data_range);
    const double factor = scale + 1 < ms_ssim_scales ? similarity.structure : similarity.whole;
    product *= std::pow(factor < 0 ? 0 : factor, exponents.at(scale));
    one = one.halved();
    other = other.halved();
  }
  return product;
}

struct Ssim : MeanState {
  using Input = TensorPair;

  void update(const MetricSpec& metric, const TensorPair& batch) {
    const Shape& shape = batch.target.tensor().shape;
    for (std::int64_t index = 0; index < shape[0] * shape[1]; ++index) {
      Plane pred(batch.pred, index);
      Plane target(batch.target, index);
      mean.add(metric.kind == Kind::ssim ? compare(pred, target, metric.data_range).whole
                                         : compare_at_each_scale(std::move(pred), std::move(target), metric.data_range),
               1 / static_cast<double>(shape[1]));
    }
  }

  [[nodiscard]] Value value(const MetricSpec& /*metric*/) const { return number_or_undefined(mean.value()); }
};

}  // namespace

std::unique_ptr<Accumulator> make_ssim(const MetricSpec& metric) {
  return std::make_unique<AccumulatorOf<Ssim>>(metric);
}

}  // namespace sw
