// One attempt's dealings with the other nodes of its run. Each of them talks to the first node only: it sends its share
// of every meeting there and gets the outcome back, so all ranks hear the same values and stop at the same point.
// Safe to use from any thread.
#pragma once

#include "server/courier.hpp"
#include "server/ledger.hpp"
#include "server/notes.hpp"

namespace sw {

class Nodes {
 public:
  /// How what the other nodes say gets into the run. None is called under a lock.
  struct Inlets {
    std::function<void(Event)> post;
    std::function<void(const Failure&)> record;
    std::function<void(Stop)> stop;
  };

  Nodes(const Node& node, Ledger& ledger, Diagnostics& diagnostics, Inlets inlets);

  /// True while another node may yet have something to say.
  [[nodiscard]] bool linked() const { return courier_.open(); }

  bool attach(std::shared_ptr<Outbox> relay) { return courier_.attach(std::move(relay)); }
  void receive(const message::Carry& piece);

  /// The relay has gone, or will never come.
  void lose_all();

  void tell(const Failure& poison);
  void tell(const Stop& stop);

  /// On the bus's thread, once the report has the event's progress and before it is saved.
  void take(const Event& event);

 private:
  [[nodiscard]] bool is_first() const { return node_.index == 0; }
  [[nodiscard]] std::vector<int> peers() const;
  void send_to_peers(Note note);
  void hear(int node, Note note);
  void lose(int node);
  void close_if_done();

  const Node& node_;
  Ledger& ledger_;
  Diagnostics& diagnostics_;
  Inlets inlets_;
  int world_size_;
  Courier courier_;
  std::set<int> gone_;  // as far as the bus has got; only its thread uses this

  std::mutex mutex_;                       // guards the rest
  std::map<int, std::vector<int>> ranks_;  // by node
  std::set<int> silent_;                   // nodes that are no longer listened to
};

}  // namespace sw
