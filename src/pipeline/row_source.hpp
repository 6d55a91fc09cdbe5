// The scores and targets of one pass, addressed by row and class, and the failures that point at one of them.
#pragma once

#include "core/read_plan.hpp"

namespace sw {

/// The tensors must outlive it, and hold their elements if those are read.
struct RowSource {
  Pass pass;
  const Tensor& scores;
  const Tensor& target;
  RowLayout layout;

  RowSource(const Pass& planned, std::span<const Tensor> tensors)
      : pass(planned),
        scores(tensors[pass.scores]),
        target(tensors[pass.target]),
        layout(lay_out_rows(pass, scores, target)) {}

  /// How many targets each row has.
  [[nodiscard]] std::int64_t labels() const { return pass.form == Form::multilabel ? layout.classes : 1; }

  [[nodiscard]] std::int64_t score_offset(std::int64_t row, std::int64_t index) const {
    return layout.scores.offset(row) + index * layout.class_stride;
  }

  [[nodiscard]] std::int64_t target_offset(std::int64_t row, std::int64_t index) const {
    return layout.first_target + layout.targets.offset(row) + index * layout.target_class_stride;
  }

  [[nodiscard]] double score(std::int64_t row, std::int64_t index) const {
    return load_real(scores.data, scores.dtype, score_offset(row, index));
  }

  [[nodiscard]] double real_target(std::int64_t row, std::int64_t index) const {
    return load_real(target.data, target.dtype, target_offset(row, index));
  }

  [[nodiscard]] Shape score_position(std::int64_t row, std::int64_t index) const {
    Shape position = position_of(row, layout.shape);
    if (pass.class_axis != Pass::no_class_axis) position.insert(position.begin() + pass.class_axis, index);
    return position;
  }

  [[nodiscard]] Shape target_position(std::int64_t row, std::int64_t index) const {
    Shape position = position_of(row, layout.shape);
    if (pass.shift) ++position.back();
    if (pass.paired()) position.insert(position.begin() + pass.class_axis, index);
    return position;
  }
};

/// `rule` completes "x[1] is 7, but".
inline tl::unexpected<Cause> fail_element(const Tensor& tensor, const Shape& position, double value,
                                          std::string_view rule,
                                          std::source_location check = std::source_location::current()) {
  return fail(Code::invalid_operation, fmt::format("{}{} is {}, but {}", tensor.name, to_text(position), value, rule),
              {{"tensor", tensor.name}, {"position", position}, {"value", value}}, check);
}

}  // namespace sw
