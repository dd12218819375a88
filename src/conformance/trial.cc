#include "conformance/trial.h"

#include <algorithm>
#include <latch>
#include <thread>
#include <utility>

#include "base/log.h"
#include "base/units.h"
#include "csi/channel.h"
#include "os/system_clock.h"

namespace csi_shim::conformance {
namespace {

std::string DescribeStatus(const Reply& reply) {
  return fmt::format("{}{}{}", csi_shim::NameOf(reply.code), reply.message.empty() ? "" : ": ",
                     reply.message);
}

// A process that is dying closes its connections before its listening socket.
bool HasGoneAway(const Endpoint& endpoint) {
  constexpr Duration kTimeToDie{100};
  if (!endpoint.IsListening()) return true;
  std::this_thread::sleep_for(kTimeToDie);
  return !endpoint.IsListening();
}

}  // namespace

std::string DescribeReply(const Reply& reply) {
  return fmt::format("{} answered {}", MethodOf(reply.rpc), DescribeStatus(reply));
}

Trial::Trial(Session& session, std::string_view check)
    : session_(session),
      check_(check),
      directory_(session.work_directory / check),
      kind_(session.kind),
      output_start_(session.OutputSize()) {}

std::optional<Call> Trial::CallFor(std::string_view what) {
  if (cleaning_up_) mishap_ = {};
  if (!mishap_) return std::nullopt;
  const bool interrupted = session_.stop.stop_requested();
  if (interrupted && !cleaning_up_) {
    mishap_ = Retry("interrupted");
  } else if (!session_.driver_lost.empty()) {
    mishap_ = Retry("{}", session_.driver_lost);
  } else if (const auto objection = session_.patience.Objection(what)) {
    mishap_ = Retry("{}", *objection);
  }
  if (!mishap_) return std::nullopt;
  if (!cleaning_up_) return Call{.timeout = session_.patience.limit(), .stop = session_.stop};
  constexpr Duration kAfterInterruption = std::chrono::seconds(15);
  const Call call{.timeout = session_.patience.limit()};
  return interrupted ? AtMost(call, kAfterInterruption) : call;
}

void Trial::NoteHang(std::string_view what, Duration limit) {
  const std::string seen = fmt::format("{} did not finish in {}", what, FormatDuration(limit));
  // The limit is short after the first hang, so a second one proves nothing.
  mishap_ = session_.patience.HasBeenTried() ? Verdict(Retry("{}", seen))
                                             : Verdict::Fail("an answer", seen);
  session_.patience.NoteHang(what, check_);
}

std::optional<Call> Trial::Prepare(Rpc rpc, const Subject& subject) {
  auto call = CallFor(MethodOf(rpc));
  if (!call) return std::nullopt;
  if (const auto made = footprint_.PrepareFor(rpc, subject); !made) {
    mishap_ = made.error();
    return std::nullopt;
  }
  return call;
}

void Trial::Record(const Subject& subject, Reply& reply, std::string_view manner) {
  for (Bait* bait : {&session_.secret, &session_.mount_flag, &session_.setting}) {
    const auto name = bait->first_in_error ? std::nullopt : bait->FindIn(reply.message);
    if (name) bait->first_in_error = {*name, session_.Show(DescribeReply(reply)), check_};
  }
  reply.message = session_.Show(reply.message);
  const std::string text =
      fmt::format("{}{} -> {}", DescribeCall(reply.rpc, subject), manner, DescribeStatus(reply));
  if (IsLogged(LogLevel::kDebug)) Log(LogLevel::kDebug, "{}: {}", check_, session_.Clean(text));
  if (!cleaning_up_) deeds_.push_back({text, reply.rpc, subject});
  footprint_.Note(subject, reply);
  model_.Note(subject, reply);
}

void Trial::LookForMishap(const DriverSocket& socket, const Reply& reply, const Call& call) {
  const std::string_view method = MethodOf(reply.rpc);
  // The driver's copy of the deadline can be the first to expire.
  const bool out_of_time = (reply.code == grpc::DEADLINE_EXCEEDED ||
                            reply.code == grpc::CANCELLED || reply.code == grpc::ABORTED) &&
                           reply.took >= call.timeout - call.timeout / 20;
  if (call.stop.stop_requested()) {
    mishap_ = Retry("interrupted");
  } else if (out_of_time) {
    NoteHang(method, call.timeout);
  } else if (reply.code == grpc::UNAVAILABLE && HasGoneAway(socket.endpoint())) {
    session_.driver_lost = fmt::format("the driver died in {}", check_);
    mishap_ = Verdict::Fail("an answer",
                            fmt::format("the driver died at {}{}", method, session_.LastWords()))
                  .SameFaultAs(InfoOf(reply.rpc).owner)
                  .Grave();
  } else {
    session_.patience.NoteAnswer(std::chrono::ceil<Duration>(reply.took));
  }
}

Reply Trial::Send(Rpc rpc, const Subject& subject) {
  if (!interference_) return SendOn(session_.SocketFor(rpc), rpc, subject);
  Interference interference = std::exchange(interference_, nullptr);
  Reply reply = interference(rpc, subject);
  interference_ = std::move(interference);
  return reply;
}

Reply Trial::SendOn(DriverSocket& socket, Rpc rpc, const Subject& subject) {
  const auto call = Prepare(rpc, subject);
  if (!call) return {.rpc = rpc, .message = "not sent: " + mishap_.seen()};
  const TimePoint start = std::chrono::steady_clock::now();
  Call all_tries = *call;
  all_tries.deadline = DeadlineOf(*call, start);
  if (turn_ != nullptr) turn_->unlock();
  Reply reply = socket.Send(rpc, subject, all_tries);
  constexpr Duration kLongestPause{500};
  // To a listing it means a bad token.
  const bool lists = rpc == Rpc::kList || rpc == Rpc::kListSnapshots;
  for (Duration pause{5}; reply.code == grpc::ABORTED && !lists;
       pause = std::min(2 * pause, kLongestPause)) {
    SystemClock().Sleep(pause, call->stop);
    reply = socket.Send(rpc, subject, all_tries);
  }
  reply.took =
      std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
  if (turn_ != nullptr) {
    turn_->lock();
    if (session_.load) session_.load->latencies[std::string(MethodOf(rpc))].push_back(reply.took);
  }
  Record(subject, reply);
  LookForMishap(socket, reply, *call);
  return reply;
}

std::vector<Reply> Trial::SendTogether(const std::vector<Rpc>& calls, const Subject& subject,
                                       std::chrono::microseconds stagger) {
  std::vector<Reply> replies;
  std::optional<Call> call;
  for (const Rpc rpc : calls) {
    replies.push_back({.rpc = rpc});
    call = Prepare(rpc, subject);
  }
  if (!call) return replies;
  {
    std::latch ready(std::ssize(calls));
    std::vector<std::jthread> callers;
    callers.reserve(calls.size());
    for (Reply& reply : replies) {
      callers.emplace_back([&, delay = stagger * callers.size()] {
        ready.arrive_and_wait();
        std::this_thread::sleep_for(delay);
        reply = session_.SocketFor(reply.rpc).Send(reply.rpc, subject, *call);
      });
    }
  }
  // Whichever came last, the footprint must end with what is left to undo.
  std::ranges::stable_partition(replies, IsReverse, &Reply::rpc);
  for (Reply& reply : replies) {
    Record(subject, reply, fmt::format(", one of {} at once", calls.size()));
    if (mishap_) LookForMishap(session_.SocketFor(reply.rpc), reply, *call);
  }
  return replies;
}

Reply Trial::SendOnce(Rpc rpc, const Subject& subject, Duration deadline, std::string_view manner) {
  const auto call = Prepare(rpc, subject);
  if (!call) return {.rpc = rpc};
  Reply reply = session_.SocketFor(rpc).Send(rpc, subject, AtMost(*call, deadline));
  Record(subject, reply, manner);
  return reply;
}

void Trial::Note(std::string action) {
  if (IsLogged(LogLevel::kDebug)) Log(LogLevel::kDebug, "{}: {}", check_, session_.Clean(action));
  if (!cleaning_up_) deeds_.push_back({std::move(action)});
}

void Trial::Adopt(const Trial& other) {
  deeds_ = other.deeds_;
  adopted_output_ = other.Output();
  mishap_ = other.mishap_;
}

bool Trial::AvoidsFaultOf(const std::string& check) {
  if (!session_.failed.contains(check)) return false;
  companions_.insert(check);
  return true;
}

bool Trial::Enforces(std::string_view owner) {
  return owner == check_ ||
         (!session_.to_come.contains(owner) && !AvoidsFaultOf(std::string(owner)));
}

void Trial::Pause(Duration duration) const {
  if (mishap_) SystemClock().Sleep(duration, session_.stop);
}

void Trial::BeginCleanUp() {
  cleaning_up_ = true;
  interference_ = nullptr;
  turn_ = nullptr;
}

}  // namespace csi_shim::conformance
