#include "cuda/reader.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "core/process.hpp"
#include "core/unix_socket.hpp"
#include "cuda/driver.hpp"
#include "cuda/errors.hpp"

namespace sw::cuda {
namespace {

tl::unexpected<Cause> fail_timeout(std::string_view what, Seconds waited,
                                   std::source_location check = std::source_location::current()) {
  return fail(Code::timeout, fmt::format("{} after {:.3g} s", what, waited.count()), {{"seconds", waited.count()}},
              check);
}

Cause cause_of(const ReadReply& reply) {
  const std::string text = fmt::format("{} in the sidecar's reader", reply.text.data());
  if (reply.code == Code::execution) return execution_cause(reply.status, text, false);
  return fail(reply.code, text).value();
}

}  // namespace

Checked<void> Reader::start() {
  auto ends = socket_pair(SOCK_SEQPACKET);
  if (!ends) return pass_on(ends);
  // /proc/self/exe is this build even if the file has been replaced since it was started.
  const auto child = spawn({"/proc/self/exe", "reader"}, {{{ends->second.get(), reader_socket}}, true});
  if (!child) return pass_on(child);
  process_ = *child;
  socket_ = std::move(ends->first);
  return {};
}

void Reader::stop() {
  if (!socket_) return;
  socket_.reset();
  ::kill(process_, SIGKILL);
  // A process that is stuck in the driver can take any time to die.
  std::thread([child = process_] { wait_for_child(child); }).detach();
}

Checked<ReadReply> Reader::ask(const ReadRequest& request, int file, Instant deadline, Seconds patience) {
  if (socket_ && wait_ready(socket_.get(), POLLIN, steady_now())) stop();  // it died while it was idle
  if (!socket_) {
    if (auto started = start(); !started) return pass_on(started);
  }
  const std::string_view packet(reinterpret_cast<const char*>(&request), sizeof request);
  if (auto sent = send_all(socket_.get(), packet, deadline, std::array{file}); !sent) return pass_on(sent);
  if (!wait_ready(socket_.get(), POLLIN, deadline)) {
    return fail_timeout("the sidecar's reader process was replaced: it had not answered", patience);
  }
  ReadReply reply;
  if (receive_some(socket_.get(), {reinterpret_cast<char*>(&reply), sizeof reply}).bytes != sizeof reply) {
    return fail_system("reading from the sidecar's reader process, which has died,", EPIPE);
  }
  return reply;
}

Checked<void> Reader::fetch(Tensor& tensor, const CudaSource& source, Seconds patience,
                            const std::atomic<bool>& hurry) {
  using Outcome = ReadReply::Outcome;
  const Extent extent = tensor.extent();
  const auto file = make_memory_file("stepwatch-read", extent.bytes());
  if (!file) return pass_on(file);
  const ReadRequest request{source.device,
                            source.memory,
                            source.event.value_or(IpcHandle{}),
                            source.event.has_value(),
                            source.offset + extent.begin,
                            extent.bytes()};

  const Instant start = steady_now();
  Checked<ReadReply> reply;
  do {
    reply = ask(request, file->get(), after(steady_now(), patience), patience);
  } while (reply && reply->outcome == Outcome::not_ready && !hurry && steady_now() < after(start, patience));

  if (!reply || (reply->outcome == Outcome::failed && reply->status != invalid_value)) stop();
  if (!reply) return pass_on(reply);
  if (reply->outcome == Outcome::failed) return tl::unexpected(cause_of(*reply));
  if (reply->outcome == Outcome::not_ready) {
    return fail_timeout(fmt::format("the CUDA event of {} was not ready", tensor.name), steady_now() - start);
  }
  if (auto fits = check_fits(tensor, source.offset, reply->available); !fits) {
    tensor.unreadable = std::move(fits.error());
    return {};
  }
  return Mapping::of(file->get(), extent.bytes()).map([&](Mapping&& mapping) {
    tensor.data = mapping.data() - extent.begin;
    tensor.owner = std::make_shared<Mapping>(std::move(mapping));
  });
}

}  // namespace sw::cuda
