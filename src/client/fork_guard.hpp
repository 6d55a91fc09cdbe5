// A forked child, such as a DataLoader worker, must not keep the sidecar's socket open: it would hide the trainer's
// death. Nor may it touch the client, whose thread and ring it does not have.
#pragma once

namespace sw {

class ForkGuard {
 public:
  /// While the guard lives, `socket` is closed in every forked child.
  explicit ForkGuard(int socket);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  [[nodiscard]] bool in_forked_child() const;

 private:
  int socket_;
  int generation_;
};

}  // namespace sw
