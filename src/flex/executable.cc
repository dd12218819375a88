#include "flex/executable.h"

#include "base/text.h"
#include "os/process.h"

namespace csi_shim::flex {
namespace {

constexpr std::size_t kOutputLimit = std::size_t{1} << 20U;

Error Quoting(Error error, std::string_view stream, std::string_view output) {
  if (!Trim(output).empty()) error.message += fmt::format("; {}: \"{}\"", stream, Trim(output));
  return error;
}

// A long message is cut short later, so the shorter stream comes first.
Error QuotingAll(const Error& error, const ProgramResult& ran) {
  return ran.err.size() < ran.out.size()
             ? Quoting(Quoting(error, "stderr", ran.err), "stdout", ran.out)
             : Quoting(Quoting(error, "stdout", ran.out), "stderr", ran.err);
}

Error Explain(const Error& unfinished) {
  // The file is there, so what is missing is its interpreter.
  if (unfinished.os_error == ENOENT || unfinished.os_error == ENOEXEC) {
    return unfinished.WithHint("a script needs a #! line that names a program, and LF line ends");
  }
  if (unfinished.os_error == E2BIG) {
    return unfinished.WithHint("the context and the secrets must fit in one argument of 128 KiB");
  }
  return unfinished;
}

// Gives only a reply that says "Success" or "Not supported".
Result<Reply> Ask(const Installation& installation, const std::vector<std::string>& arguments,
                  const Call& call) {
  CSI_TRY(installation.CheckMayRun());
  // Left running after our crash, it could mount a volume whose record has since been undone.
  Program program = {.arguments = {installation.Executable().str()}, .dies_with_us = true};
  program.arguments.insert(program.arguments.end(), arguments.begin(), arguments.end());
  ReportProgress(call, fmt::format("{} {}", installation.Name(), arguments.front()));
  ProgramResult ran;
  if (const auto ended = RunProgramInto(ran, program, call, kOutputLimit); !ended) {
    return QuotingAll(Explain(ended.error()), ran);
  }

  // Kubelet reads both streams as one, and its own examples print their failures on stderr.
  if (Trim(ran.out).empty() && ParseReply(ran.err)) std::swap(ran.out, ran.err);
  auto reply = ParseReply(ran.out);
  if (!reply) {
    return QuotingAll(Retry("the driver exited with {} and no valid JSON reply ({})", ran.exit_code,
                            reply.error().message),
                      ran);
  }
  if (reply->IsUnsupported() || (reply->IsSuccess() && ran.exit_code == 0)) return reply;
  if (reply->IsSuccess()) {
    return QuotingAll(Retry("the driver said Success, but exited with {}", ran.exit_code), ran);
  }
  const std::string verdict = reply->status == "Failure"
                                  ? reply->status
                                  : fmt::format("unknown status \"{}\"", reply->status);
  const std::string_view separator = reply->message.empty() ? "" : ": ";
  return Quoting(Failed("{}{}{}", verdict, separator, reply->message), "stderr", ran.err);
}

}  // namespace

Result<std::shared_ptr<Executable>> Executable::Init(const Installation& installation,
                                                     const Call& call) {
  CSI_TRY(installation.CheckMayRun());
  const TimePoint deadline = DeadlineOf(call);
  const auto reply = Ask(installation, {"init"}, call);
  if (reply && reply->IsSuccess()) {
    return std::make_shared<Executable>(installation, reply->capabilities);
  }
  Error error = reply ? Failed("Not supported, but every driver must support it") : reply.error();
  // It was given no secret, and leaves nothing uncertain.
  constexpr std::size_t kLongestMessage = 500;
  if (error.message.size() > kLongestMessage) {
    error.message = error.message.substr(0, kLongestMessage) + "...";
  }
  const bool gave_up = call.stop.stop_requested() || std::chrono::steady_clock::now() >= deadline;
  return error.While("init").As(gave_up ? ErrorCode::kRetry : ErrorCode::kFailed);
}

Result<std::optional<Reply>> Executable::Run(const std::vector<std::string>& arguments,
                                             const Call& call) {
  const std::string& command = arguments.front();
  MutexLock lock(mutex_);
  if (unsupported_.contains(command)) return std::nullopt;
  lock.unlock();

  const auto reply = Ask(installation_, arguments, call);
  if (!reply) return reply.error().While(command);
  if (reply->IsSuccess()) return *reply;
  lock.lock();
  unsupported_.insert(command);
  return std::nullopt;
}

}  // namespace csi_shim::flex
