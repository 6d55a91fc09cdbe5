#include "core/pair_rules.hpp"

#include "core/mismatch.hpp"

namespace sw {
namespace {

/// As [N, 1] is to [N].
bool has_a_spare_axis(const Shape& longer, const Shape& shorter) {
  for (std::size_t axis = 1; axis < longer.size(); ++axis) {
    Shape rest = longer;
    rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(axis));
    if (longer[axis] == 1 && rest == shorter) return true;
  }
  return false;
}

bool broadcasts(const Shape& one, const Shape& other) {
  for (auto a = one.rbegin(), b = other.rbegin(); a != one.rend() && b != other.rend(); ++a, ++b) {
    if (*a != *b && *a != 1 && *b != 1) return false;
  }
  return true;
}

/// Holds one axis to a bound, and leaves the others free.
Checked<void> check_axis(const Tensor& tensor, std::size_t axis, Rule rule, std::int64_t bound,
                         std::string_view reason) {
  Shape sizes = tensor.shape;
  sizes[axis] = bound;
  return check_shape(tensor, std::array{ShapeRule{rule, sizes}}, reason);
}

Checked<void> check_regression(Kind kind, const Tensor& pred, const Tensor& target) {
  if (pred.shape == target.shape || has_a_spare_axis(pred.shape, target.shape) ||
      has_a_spare_axis(target.shape, pred.shape)) {
    if (kind != Kind::r2 || output_count(pred, target) <= limits::classes) return {};
    return check_axis(pred.shape.size() == 2 ? pred : target, 1, Rule::at_most, limits::classes, " for the outputs");
  }
  if (!broadcasts(pred.shape, target.shape)) return check_matches(target, pred.shape, pred);
  return fail(
      Code::broadcast,
      fmt::format("{} has shape {} and {} has shape {}, which would only fit by broadcasting; give them one shape",
                  pred.name, to_text(pred.shape), target.name, to_text(target.shape)),
      {{"tensor", target.name}, {"expected", pred.shape}, {"got", target.shape}});
}

Checked<void> check_tokens(const Tensor& pred, const Tensor& target) {
  constexpr std::int64_t longest = 32768;  // aligning two sequences takes the product of their lengths
  for (const Tensor* tensor : {&pred, &target}) {
    if (is_float(tensor->dtype)) return fail_dtype(*tensor, Dtype::i64, " or another integer type, for token ids");
    if (tensor->shape.size() != 2) return fail_axes(*tensor, 2, "[N, T]");
    if (auto fits = check_axis(*tensor, 1, Rule::at_most, longest, " for the length of a sequence"); !fits) return fits;
  }
  return check_matches(target, {pred.shape[0], target.shape[1]}, pred);
}

Checked<void> check_images(Kind kind, const Tensor& pred, const Tensor& target) {
  if (pred.shape.size() != 4) return fail_axes(pred, 4, "[N, C, H, W]");
  if (auto fits = check_matches(target, pred.shape, pred); !fits || kind == Kind::psnr) return fits;
  const std::int64_t side = kind == Kind::ssim ? ssim_window : ((ssim_window - 1) << (ms_ssim_scales - 1)) + 1;
  return check_shape(pred, std::array{ShapeRule{Rule::at_least, {pred.shape[0], 1, side, side}}},
                     " as [N, C, H, W], for the window to fit");
}

}  // namespace

Checked<void> check_pair(Kind kind, const Tensor& pred, const Tensor& target) {
  if (family_of(kind) == Family::tokens) return check_tokens(pred, target);
  if (family_of(kind) == Family::images) return check_images(kind, pred, target);
  return check_regression(kind, pred, target);
}

std::int64_t output_count(const Tensor& pred, const Tensor& target) {
  const Shape& shape = pred.shape.size() < target.shape.size() ? pred.shape : target.shape;
  return shape.size() == 2 ? shape[1] : 1;
}

}  // namespace sw
