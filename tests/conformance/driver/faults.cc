#include "conformance/driver/faults.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>

namespace csi_shim::test {
namespace {

Status Hang(const Exchange& call) {
  std::ofstream((call.directory / "hung").str(), std::ios::app) << call.method << "\n";
  AwaitUnlessCancelled(call, [] { return false; });
  return Status::CANCELLED;
}

// As a driver with one lock does, once a call has hung with it.
Status HangsFromFirstPublish(Exchange& call) {
  return call.memory.Add("stuck", call.Is(kPublish) ? 1 : 0) > 0 ? Hang(call) : call.forward();
}

std::vector<Quirk> Mishaps() {
  return {
      {"StageHangs", "stage.succeeds", On(kStage, Hang)},
      {"HangsFromFirstPublish", "publish.mounts", HangsFromFirstPublish},
      {"PublishMountsAndHangs", "publish.mounts",
       On(kPublish,
          [](Exchange& call) {
            const Status status = call.forward();
            return status.ok() ? Hang(call) : status;
          })},
      {"CrashesWithoutCapability", "arguments.stage",
       Before(kStage,
              [](Exchange& call) {
                if (call.capability() != nullptr) return;
                fmt::print(stderr, "panic: nil pointer\n");
                _exit(2);
              })},
      {"AnswersInMarkup", "stage.succeeds",
       On(kStage,
          [](Exchange&) { return Status(grpc::INTERNAL, "<a href=\"x\">&\x1b[31m\xff]]>"); })},
  };
}

}  // namespace

bool AwaitUnlessCancelled(const Exchange& call, const std::function<bool()>& condition) {
  while (!call.context.IsCancelled()) {
    if (condition()) return true;
    usleep(1000);
  }
  return false;
}

std::vector<Quirk> Faults() {
  std::vector<Quirk> all = FaultsOfProtocol();
  for (const auto list :
       {FaultsOfEffect, FaultsOfController, FaultsOfSnapshots, FaultsOfEndurance}) {
    std::ranges::move(list(), std::back_inserter(all));
  }
  return all;
}

Quirk QuirkNamed(std::string_view name) {
  for (const auto list : {Faults, Varieties, Mishaps, PublicBugs}) {
    for (Quirk& quirk : list()) {
      if (quirk.name == name) return std::move(quirk);
    }
  }
  throw std::invalid_argument(fmt::format("there is no quirk {}", name));
}

}  // namespace csi_shim::test
