// The post-mortem of one rank: it maps the trainer's memory, names a bad index, and rescues the training state.
// Its calls block, each up to a deadline. One thread at a time.
#pragma once

#include "core/report.hpp"
#include "postmortem/copier.hpp"
#include "postmortem/rescue_file.hpp"

namespace sw {

class Autopsy {
 public:
  /// `passed` is what the trainer sent: its chunks, then its remains, then its marks.
  static Checked<Autopsy> open(std::vector<Fd> passed, Copier& copier);

  Autopsy(Autopsy&&) noexcept = default;
  Autopsy& operator=(Autopsy&&) = delete;

  /// Lets the trainer go, whatever came of it.
  ~Autopsy() { tell_trainer(Marks::Progress::done); }

  /// Needs the trainer alive.
  Checked<void> map();

  std::vector<Finding> name_bad_indices(int rank);
  void tell_trainer(Marks::Progress progress);

  /// `hardware_event` is asked after the copy, since NVML tells of a fault later than CUDA does.
  Checked<Rescue> rescue(RescueFile& file, const std::function<std::string()>& hardware_event);

  /// Why it failed, led by what the trainer knew to stand in the way.
  [[nodiscard]] std::string explain(const Cause& cause) const;

 private:
  explicit Autopsy(Copier& copier) : copier_(copier) {}

  [[nodiscard]] Marks& marks() const { return *reinterpret_cast<Marks*>(marks_.data()); }

  Copier& copier_;
  std::vector<Fd> chunks_;
  Fd remains_file_;
  Remains remains_;
  Mapping marks_;
};

}  // namespace sw
