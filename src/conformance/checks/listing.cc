// ListVolumes and ListSnapshots. Others may make and delete meanwhile, so only ours are counted.
#include <algorithm>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "csi.pb.h"

namespace csi_shim::conformance {
namespace {

struct Listing {
  std::vector<std::string> ids;
  std::set<std::string> attached_here;
  std::set<std::string> sources;  // Of snapshots.

  std::ptrdiff_t Count(const Subject& subject) const {
    return std::ranges::count(ids, subject.id());
  }
};

// Gives the next token.
std::string AddPage(const Reply& reply, const std::string& node, Listing& listing) {
  if (reply.rpc == Rpc::kList) {
    const auto& page = reply.As<csi::v1::ListVolumesResponse>();
    for (const auto& entry : page.entries()) {
      listing.ids.push_back(entry.volume().volume_id());
      if (std::ranges::count(entry.status().published_node_ids(), node) > 0)
        listing.attached_here.insert(listing.ids.back());
    }
    return page.next_token();
  }
  const auto& page = reply.As<csi::v1::ListSnapshotsResponse>();
  for (const auto& entry : page.entries()) {
    const csi::v1::Snapshot& snapshot = entry.snapshot();
    // One that lacks what it must have counts as having no id.
    listing.ids.push_back(snapshot.has_creation_time() && !snapshot.source_volume_id().empty()
                              ? snapshot.snapshot_id()
                              : "");
    listing.sources.insert(snapshot.source_volume_id());
  }
  return page.next_token();
}

Subject EverythingFilter(Trial& trial) { return SnapshotOf(trial, {}); }

Verdict ReadListing(Trial& trial, Rpc rpc, Subject filter, Listing& listing) {
  listing = {};
  std::set<std::string> tokens;
  do {
    if (!tokens.insert(filter.page_token).second)
      return Verdict::Fail("pages that end", "a token comes again");
    const Reply reply = trial.Send(rpc, filter);
    CSI_TRY(ExpectOk(reply));
    const auto before = std::ssize(listing.ids);
    filter.page_token = AddPage(reply, trial.abilities().this_node.id, listing);
    if (const auto size = std::ssize(listing.ids) - before;
        filter.page_size > 0 && size > filter.page_size) {
      return Verdict::Fail(fmt::format("at most {} entries", filter.page_size),
                           fmt::format("a page has {}", size));
    }
  } while (!filter.page_token.empty());
  if (std::ranges::count(listing.ids, "") == 0) return {};
  return Verdict::Fail("entries with all that is required",
                       "one lacks its id, its source or its time")
      .PreventedBy(InfoOf(rpc).owner);
}

// A volume, or a snapshot of a volume of its own.
Verdict MakeListed(Trial& trial, Rpc rpc, const std::string& label, Subject& made) {
  made = NewSubject(trial, label);
  CSI_TRY(Do(trial, Rpc::kCreate, made));
  if (rpc == Rpc::kList) return {};
  made = SnapshotOf(trial, {made.id()}, "of-" + label);
  return TakeSnapshot(trial, Rpc::kSnapshot, made);
}

Verdict ListsWhatExists(Trial& trial, Rpc rpc) {
  Listing listing;
  CSI_TRY(ReadListing(trial, rpc, EverythingFilter(trial), listing));
  if (!Takes(trial, Rpc::kCreate) || (rpc != Rpc::kList && !Takes(trial, Rpc::kSnapshot)))
    return {};
  Subject made;
  CSI_TRY(MakeListed(trial, rpc, "a", made));
  CSI_TRY(ReadListing(trial, rpc, EverythingFilter(trial), listing));
  if (listing.Count(made) != 1)
    return Verdict::Fail("the new one, once",
                         fmt::format("it is listed {} times", listing.Count(made)));
  CSI_TRY(Do(trial, rpc == Rpc::kList ? Rpc::kDelete : Rpc::kDeleteSnapshot, made));
  CSI_TRY(ReadListing(trial, rpc, EverythingFilter(trial), listing));
  if (listing.Count(made) == 0) return {};
  return Verdict::Fail("the deleted one gone", "it is listed")
      .SameFaultAs(rpc == Rpc::kList ? "delete.removes" : "snapshot.removes");
}

Verdict ListsByPages(Trial& trial, Rpc rpc) {
  std::vector<Subject> ours(3);
  for (std::size_t i = 0; i < ours.size(); ++i)
    CSI_TRY(MakeListed(trial, rpc, std::to_string(i), ours[i]));
  Listing listing;
  Subject filter = EverythingFilter(trial);
  CSI_TRY(ReadListing(trial, rpc, filter, listing));
  constexpr int kMostPages = 10;
  filter.page_size = static_cast<int>(listing.ids.size()) / kMostPages + 1;
  const Verdict read = ReadListing(trial, rpc, filter, listing);
  if (read.code() == grpc::INVALID_ARGUMENT)
    return Verdict::Skip("it takes no pages so small: " + read.seen());
  CSI_TRY(read);
  for (const Subject& one : ours) {
    if (listing.Count(one) == 1) continue;
    return Verdict::Fail("each entry on one page",
                         fmt::format("{} is on {}", one.id(), listing.Count(one)));
  }
  return {};
}

Verdict RefusesABadToken(Trial& trial, Rpc rpc) {
  Subject filter = EverythingFilter(trial);
  filter.page_token = "no-such-token";
  return ExpectCode(trial.Send(rpc, filter), {grpc::ABORTED});
}

Verdict FiltersSnapshots(Trial& trial) {
  Subject wanted;
  Subject other;
  CSI_TRY(MakeListed(trial, Rpc::kListSnapshots, "a", wanted));
  CSI_TRY(MakeListed(trial, Rpc::kListSnapshots, "b", other));
  for (const bool exists : {true, false}) {
    const std::string unknown = UnknownSubject(trial).id();
    Subject by_id = EverythingFilter(trial);
    by_id.request.volume.handle = exists ? wanted.id() : unknown;
    for (const Subject& filter :
         {by_id, SnapshotOf(trial, {exists ? wanted.source_volumes.front() : unknown})}) {
      Listing listing;
      CSI_TRY(ReadListing(trial, Rpc::kListSnapshots, filter, listing));
      if (exists ? listing.ids == std::vector{wanted.id()} &&
                       listing.sources.contains(wanted.source_volumes.front())
                 : listing.ids.empty())
        continue;
      return Verdict::Fail(exists ? "just the one snapshot" : "none",
                           fmt::format("by {} it lists {}", filter.id().empty() ? "source" : "id",
                                       listing.ids.size()));
    }
  }
  return {};
}

Verdict ListsAttachments(Trial& trial) {
  Subject subject = NewSubject(trial);
  CSI_TRY(DoSteps(trial, Rpc::kCreate, Rpc::kAttach, subject));
  Listing listing;
  CSI_TRY(ReadListing(trial, Rpc::kList, EverythingFilter(trial), listing));
  if (listing.Count(subject) == 0) return Verdict::Skip("ListVolumes did not show the volume");
  // It may name a node too many, so the detach need not show.
  if (listing.attached_here.contains(subject.id())) return {};
  return Verdict::Fail("this node among the published ones", "it is missing");
}

void AddListingChecks(Rpc rpc, std::string_view noun, Checks& checks) {
  const std::string method(MethodOf(rpc));
  const std::string plain(InfoOf(rpc).owner);
  std::vector<Need> to_make = {needs::kOwnVolume};
  if (rpc != Rpc::kList) to_make = NeedsOfCall(Rpc::kSnapshot, to_make);
  checks.push_back({.id = plain,
                    .section = method,
                    .rule = fmt::format("A new {} is listed once, and a deleted one is not.", noun),
                    .needs = NeedsOfCall(rpc),
                    .run = [rpc](Trial& trial) { return ListsWhatExists(trial, rpc); }});
  checks.push_back(
      {.id = fmt::format("list.{}-pages", noun),
       .section = method,
       .rule = fmt::format("Pages keep to `max_entries`, end, and have each {} once.", noun),
       .needs = NeedsOfCall(rpc, to_make),
       .run = [rpc](Trial& trial) { return ListsByPages(trial, rpc); },
       .same_fault_as = {plain}});
  checks.push_back({.id = fmt::format("list.{}-token", noun),
                    .section = method + " Errors",
                    .rule = "A token that the driver never gave answers ABORTED.",
                    .needs = NeedsOfCall(rpc),
                    .run = [rpc](Trial& trial) { return RefusesABadToken(trial, rpc); }});
}

}  // namespace

Checks ListingChecks() {
  Checks checks;
  AddListingChecks(Rpc::kList, "volume", checks);
  AddListingChecks(Rpc::kListSnapshots, "snapshot", checks);
  checks.push_back(
      {.id = "list.snapshot-filters",
       .section = "ListSnapshots",
       .rule = "An id or a source volume picks just its snapshots, and an unknown one none.",
       .needs = NeedsOfCall(Rpc::kListSnapshots, NeedsOfCall(Rpc::kSnapshot, {needs::kOwnVolume})),
       .run = FiltersSnapshots,
       .same_fault_as = {"list.snapshots"}});
  checks.push_back(
      {.id = "attach.listed",
       .level = Level::kShould,
       .section = "ListVolumes",
       .rule = "ListVolumes names this node after an attach.",
       .needs = NeedsOfStep(
           Rpc::kAttach,
           NeedsOfCall(Rpc::kList, {needs::Capability("LIST_VOLUMES_PUBLISHED_NODES")})),
       .run = ListsAttachments});
  return checks;
}

}  // namespace csi_shim::conformance
