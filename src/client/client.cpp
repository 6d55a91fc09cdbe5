#include "client/client.hpp"

#include <nlohmann/json.hpp>

#include "client/launcher_environment.hpp"
#include "core/diagnostics.hpp"
#include "core/text.hpp"
#include "cuda/health.hpp"
#include "wire/decode_metrics.hpp"
#include "wire/messages.hpp"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr Seconds hello_patience = 300s;  // the run's last attempt may still be being rescued
constexpr Seconds finish_patience = 10s;
constexpr Seconds report_patience = 3s;

Json parse_object(std::string_view text) {
  auto json = parse_json(text, Source::own);
  return json && json->is_object() ? std::move(*json) : Json::object();
}

Result<Json> unless_refused(const std::string& reply) {
  Json json = parse_object(reply);
  if (json["type"] == "ok") return json;
  return refuse(from_name<Refusal>(json.value("code", "")).value_or(Refusal::unavailable), "{}",
                json.value("message", ""));
}

Result<Json> hello_for(const ClientOptions& options) {
  constexpr std::int64_t largest_ring_mb = 65536;
  if (options.ring_mb < 1 || options.ring_mb > largest_ring_mb) {
    return refuse(Refusal::bad_request, "ring_mb must be from 1 to {}, not {}", largest_ring_mb, options.ring_mb);
  }
  if (const bool usable = options.timeout_seconds > 0 && options.timeout_seconds < 1e9; !usable) {
    return refuse(Refusal::bad_request, "the timeout must be a positive number of seconds, not {}",
                  options.timeout_seconds);
  }
  auto hello = parse_json(options.hello, Source::line);
  if (!hello) return hello;
  if (auto placed = add_launcher(*hello, options.relays); !placed) return pass_on(placed);
  hello->update({{"type", "hello"}, {"protocol", protocol_version}, {"ring", ring_version}});
  // Checked here too, so that a mistake is told without starting a sidecar.
  return decode_line(dump(*hello)).message.map([&](const Message&) { return *hello; });
}

RunIdentity identity_from(const Json& ok, const Json& hello_json, const ClientOptions& options) {
  const auto hello = std::get<message::Hello>(*decode_line(dump(hello_json)).message);
  RunIdentity identity{ok.value("run", ""), ok.value("dir", ""), ok.value("attempt", 0), ok.value("world_size", 1),
                       hello.rank};
  const Node node = hello.node();
  identity.node_dir = identity.dir;
  if (node.index > 0) identity.dir = std::filesystem::path(identity.dir).parent_path();
  if (node.relayed && hello.rank == node.ranks.front()) {
    identity.relay_wanted = {sidecar_socket(options.sidecar).value_or(""), node.index, node.count};
  }
  return identity;
}

}  // namespace

Client::Client(Fd socket, RingWriter ring, Seconds patience)
    : link_(std::move(socket)), patience_(patience), poster_(std::move(ring)) {}

Client::~Client() {
  link_.close();  // its thread uses the guard
  guard_.handover().disarm();
}

Result<std::shared_ptr<Client>> Client::connect(const ClientOptions& options, const Interrupt& interrupt) {
  auto hello = hello_for(options);
  if (!hello) return pass_on(hello);
  // A sidecar that is just ending for lack of trainers hangs up; the next try starts another.
  for (int tries_left = 3; tries_left > 0; --tries_left) {
    auto socket = find_sidecar(options.sidecar);
    if (!socket) return refuse(Refusal::unavailable, "{}", socket.error().message);
    auto ring = RingWriter::create(static_cast<std::size_t>(options.ring_mb) << 20U);
    if (!ring) return refuse(Refusal::unavailable, "{}", ring.error().message);

    // A forked child has neither the thread to join nor the ring to unmap.
    std::shared_ptr<Client> client(
        new Client(std::move(*socket), std::move(ring->first), Seconds(options.timeout_seconds)), [](Client* one) {
          if (!one->link_.in_forked_child()) delete one;
        });
    const std::int64_t id = client->link_.expect_reply();
    (*hello)["id"] = id;
    client->link_.send(dump(*hello), std::array{ring->second.get()});
    const auto reply = client->link_.await(id, after(steady_now(), hello_patience), interrupt);
    if (!reply && client->link_.gone()) continue;
    if (!reply) break;
    return unless_refused(*reply).map([&](Json&& ok) {
      Problem ignored;  // the sidecar has accepted these metrics
      client->poster_.set_metrics(decode_metrics(Field(&ok["metrics"], "metrics", ignored)));
      client->identity_ = identity_from(ok, *hello, options);
      if (const Json& resume = (*hello)["resume"]; resume.contains("step")) {
        client->guard_.journal().start_at(integer_from_json(resume["step"]).value_or(0));
      }
      client->link_.watch_gpus([&handover = client->guard_.handover()] { handover.attend(); });
      return client;
    });
  }
  return refuse(Refusal::unavailable, "the sidecar did not answer hello");
}

void Client::warn_once(std::atomic<bool>& warned, std::string_view text) const {
  if (!warned.exchange(true)) print_to_stderr(printable(fmt::format("E| {}: {}", identity_.name, text)));
}

bool Client::usable() {
  if (link_.in_forked_child()) {
    warn_once(warned_of_fork_, "a forked child cannot post to its parent's run, so its calls are ignored");
    return false;
  }
  if (link_.gone()) warn_once(warned_of_loss_, "the sidecar has gone; training goes on, but nothing more is recorded");
  return !link_.gone();
}

std::uint64_t Client::log(Batch& batch, std::span<const cuda::Stream> streams) {
  if (!usable()) return 0;
  if (batch.split == train_split && batch.step.value_or(0) >= 0 && batch.step < limits::counter)
    guard_.journal().logged(batch.step);
  std::unique_lock lock(mutex_);
  const Poster::Posted posted = poster_.post(batch, streams);
  for (const Fd& lane : posted.captured ? poster_.lanes().take_new() : std::vector<Fd>()) {
    link_.send(dump({{"type", "_lane"}, {"id", lane_replies_.emplace_back(link_.expect_reply())}}),
               std::array{lane.get()});
  }
  lock.unlock();
  const bool first_on_gpu = posted.gpu_work != 0 && !used_gpu_ && !used_gpu_.exchange(true);
  if ((posted.saw_sticky_error || first_on_gpu) && cuda::Health::of_process().discover()) link_.probe_gpus();
  return posted.gpu_work;
}

bool Client::gpu_finished(std::uint64_t gpu_work) {
  if (link_.in_forked_child()) return false;
  const std::scoped_lock lock(mutex_);
  return poster_.finished(gpu_work);
}

/// The host cannot tell how often a graph has been replayed, or in which stream, so this waits for the whole GPU.
bool Client::await_replays(Instant deadline, const Interrupt& interrupt) {
  std::unique_lock lock(mutex_);
  const std::vector<cuda::Gpu> gpus = poster_.lanes().gpus();
  const std::vector<std::int64_t> replies = std::exchange(lane_replies_, {});
  lock.unlock();
  for (const std::int64_t id : replies) {
    if (!parse_object(link_.await(id, deadline, interrupt).value_or(""))["error"].is_null()) fetch_report(interrupt);
  }
  return std::ranges::all_of(gpus, [&](const cuda::Gpu& gpu) { return gpu.await_idle(deadline, interrupt); });
}

std::optional<std::string> Client::ask(std::string_view request, Seconds patience, const Interrupt& interrupt,
                                       bool despite_poison) {
  if (!usable()) return std::nullopt;
  const Instant deadline = after(steady_now(), patience);
  const auto give_up = [&] { return !despite_poison && link_.poisoned(); };
  if (!await_replays(deadline, interrupt) && !despite_poison) {
    link_.probe_gpus();
    if (!link_.poisoned())
      print_to_stderr(
          printable(fmt::format("E| {}: the GPU did not finish within {:g} s", identity_.name, patience.count())));
    return std::nullopt;
  }
  const std::int64_t id = link_.expect_reply();
  const std::string line = fmt::format(R"({{"id":{},{})", id, request.substr(1));
  const auto try_to_post = [&] {
    const std::scoped_lock lock(mutex_);
    return poster_.post_line(line);
  };
  // After a fault, which went over the socket, the `end` must not overtake it through the ring.
  const bool over_socket = link_.own_poison() != 0 && despite_poison;
  if (over_socket) link_.send(line);
  while (!over_socket && !try_to_post() && !link_.gone() && !give_up() && steady_now() < deadline) {
    if (interrupt) interrupt();
    std::this_thread::sleep_for(1ms);
  }
  link_.ring_bell();
  auto reply = link_.await(id, deadline, interrupt, give_up);
  if (reply && !parse_object(*reply)["error"].is_null()) fetch_report(interrupt);
  if (!reply && usable() && !link_.poisoned()) {
    print_to_stderr(printable(
        fmt::format("E| {}: the GPU or the sidecar did not answer within {:g} s", identity_.name, patience.count())));
  }
  return reply;
}

Result<void> Client::start_split(const std::string& split, std::optional<std::int64_t> items) {
  const std::string line = dump({{"type", "start_split"}, {"split", split}, {"items", items ? Json(*items) : Json()}});
  return decode_line(line).message.map([&](const Message&) {
    if (!usable()) return;
    const std::scoped_lock lock(mutex_);
    poster_.post_line(line);
  });
}

Result<std::string> Client::end_split(const std::string& split, std::optional<std::int64_t> step,
                                      const std::optional<std::vector<int>>& ranks, const Interrupt& interrupt) {
  Json request{{"type", "end_split"}, {"split", split}};
  if (step) request["step"] = *step;
  if (ranks) request["ranks"] = *ranks;
  const auto reply = ask(dump(request), patience_, interrupt, false);
  if (!reply)
    return dump(
        {{"values", Json::object()}, {"complete", false}, {"incomplete", {{"*", "the sidecar did not answer"}}}});
  return unless_refused(*reply).map([&](Json&& ok) {
    const bool all_ranks = !ranks || std::ssize(*ranks) == identity_.world_size;
    if (all_ranks && ok["should_stop"] == true) agreed_to_stop_ = true;
    return *reply;
  });
}

bool Client::flush(const Interrupt& interrupt) {
  return ask(R"({"type":"flush"})", patience_, interrupt, false).has_value();
}

bool Client::sync_stop(const Interrupt& interrupt) {
  if (identity_.world_size > 1) {
    const auto reply = ask(R"({"type":"sync_stop"})", patience_, interrupt, false);
    if (reply && parse_object(*reply)["should_stop"] == true) agreed_to_stop_ = true;
  }
  return should_stop();
}

void Client::finish(std::string_view outcome, const std::optional<std::string>& message, const Interrupt& interrupt) {
  constexpr std::size_t longest_message = 16000;
  if (link_.in_forked_child() || finished_.exchange(true)) return;
  // The trainer may have met the error before the watcher has.
  if (cuda::Health::of_process().discover()) link_.probe_gpus();
  guard_.handover().await_mapped();
  guard_.handover().disarm();
  Json request{{"type", "end"}, {"outcome", outcome}};
  if (message) request["message"] = excerpt(*message, longest_message);
  try {
    ask(dump(request), finish_patience, interrupt, true);
  } catch (...) {
    link_.close();
    throw;
  }
  if (link_.poisoned()) fetch_report({});
  link_.close();
}

std::optional<std::string> Client::fetch_report(const Interrupt& interrupt) {
  std::optional<std::string> reply;
  if (!link_.gone()) {
    const std::int64_t id = link_.expect_reply();
    link_.send(dump({{"type", "report"}, {"run", identity_.name}, {"id", id}}));
    reply = link_.await(id, after(steady_now(), report_patience), interrupt);
  }
  const Json report = reply ? parse_object(*reply)["report"] : Json();
  const std::scoped_lock lock(mutex_);
  if (report.is_object()) report_ = dump(report);
  return report_;
}

Client::Poisoning Client::poisoning(const Interrupt& interrupt) {
  guard_.handover().await_mapped();
  Json report = parse_object(fetch_report(interrupt).value_or(""));
  // The sidecar writes the file before anything else, so it is there even if the sidecar is too busy to answer.
  if (report["device_poisoned"] != true)
    report = parse_object(read_file(identity_.node_dir + "/report.json").value_or(""));
  if (report["device_poisoned"] != true) report = {{"run", identity_.name}, {"device_poisoned", true}};
  std::string message = link_.poison_message();
  for (const Json& finding : report.value("findings", Json::array())) {
    if (finding.value("code", "") == "index_out_of_bounds") message += "\n" + finding.value("message", "");
  }
  return {message, dump(report)};
}

std::string Client::error() {
  if (link_.in_forked_child()) return "null";
  const std::scoped_lock lock(mutex_);
  return dump(parse_object(report_.value_or(""))["error"]);
}

}  // namespace sw
