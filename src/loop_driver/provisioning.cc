#include "loop_driver/provisioning.h"

#include <algorithm>
#include <ctime>

#include "base/text.h"
#include "base/units.h"
#include "kernel_view/holders.h"
#include "loop_driver/attaching.h"
#include "loop_driver/copying.h"
#include "loop_driver/filesystem.h"
#include "loop_driver/freeze.h"
#include "loop_driver/image.h"
#include "loop_driver/status.h"
#include "os/resolve_path.h"

namespace csi_shim::loop {
namespace {

constexpr std::int64_t kDefaultSize = std::int64_t{1} << 30U;
constexpr std::int64_t kLargestSize = std::int64_t{1} << 60U;
constexpr std::int64_t kBlockSize = 4096;

// The least whole number of blocks that is in `range` and no less than `least`.
Result<std::int64_t> ChooseSize(SizeRange range, std::int64_t least) {
  if (range.required < 0 || range.limit < 0) return Usage("a capacity cannot be negative");
  if (range.required > kLargestSize) {
    return Answer(grpc::OUT_OF_RANGE, "no volume can be over {}", FormatSize(kLargestSize));
  }
  const std::int64_t bytes =
      (std::max(range.required, least) + kBlockSize - 1) / kBlockSize * kBlockSize;
  if (range.limit != 0 && bytes > range.limit) {
    return Answer(grpc::OUT_OF_RANGE, "the volume needs {} bytes, which is over the limit of {}",
                  bytes, range.limit);
  }
  return bytes;
}

// Nothing was changed, and a repeat would fare no better, which OUT_OF_RANGE says.
Error Unreserved(const std::string& name, const Error& error, std::string hint) {
  if (error.os_error != ENOSPC && error.os_error != EDQUOT && error.os_error != EOPNOTSUPP)
    return error;
  return Answer(grpc::OUT_OF_RANGE, "volume {}: {}", name, error.message).WithHint(std::move(hint));
}

Result<std::int64_t> SizeIfItFits(const Volume& volume, const Order& order) {
  const Description has = CSI_TRY(volume.ReadDescription());
  const auto differs = [&](std::string_view how) {
    return Answer(grpc::ALREADY_EXISTS, "volume {} already exists with {}", order.name, how);
  };
  if (order.needs_that_backing && order.backing != volume.backing()) {
    return differs("another backing");
  }
  if (order.needs_thin.value_or(has.is_thin) != has.is_thin) {
    return differs(has.is_thin ? "thin=true" : "thin=false");
  }
  if (has.bytes < order.range.required ||
      (order.range.limit != 0 && has.bytes > order.range.limit)) {
    return differs(fmt::format("a size of {}", FormatSize(has.bytes)));
  }
  if (has.source_volume != order.description.source_volume ||
      has.source_snapshot != order.description.source_snapshot)
    return differs("another source");
  const std::string& wanted = order.description.fs_type;
  if (!wanted.empty() && !has.fs_type.empty() && wanted != has.fs_type) return differs(has.fs_type);
  return has.bytes;
}

// Runs `work` under the lock of a volume or a snapshot that is to be copied.
Result<void> WithSource(
    const VolumeStore& store, const MountTable& mounts, const std::string& name, const Call& call,
    const std::function<Result<void>(const Presence&, const Description&)>& work) {
  CSI_TRY(store.Get(name));
  const auto lock = CSI_TRY(store.Lock(name, call));
  const Presence source = CSI_TRY(Presence::Of(CSI_TRY(store.Get(name)), mounts));
  CSI_TRY(ThawIfLeftFrozen(source));
  return work(source, CSI_TRY(source.volume().ReadDescription()));
}

// A copy is like its source in all that the order leaves open.
Result<Description> DescribeCopy(const Volume& source, Description copy, const Order& order) {
  if (order.needs_that_backing && order.backing != source.backing())
    return Usage("a copy of {} cannot have another backing", source.name());
  const std::string& wanted = order.description.fs_type;
  if (!wanted.empty() && !copy.fs_type.empty() && wanted != copy.fs_type)
    return Usage("{} holds {}, so its copy cannot be {}", source.name(), copy.fs_type, wanted);
  const std::int64_t bytes = CSI_TRY(ChooseSize(order.range, copy.bytes));
  copy.must_grow |= copy.has_data && bytes > copy.bytes;
  copy.bytes = bytes;
  copy.is_thin = order.needs_thin.value_or(copy.is_thin);
  copy.source_volume = order.description.source_volume;
  copy.source_snapshot = order.description.source_snapshot;
  copy.copied_at = std::time(nullptr);
  return copy;
}

Result<void> CreateCopy(const VolumeStore& store, const MountTable& mounts, const Order& order,
                        const Call& call) {
  const auto create = [&](const Presence& source, const Description& original) -> Result<void> {
    const Description copy = CSI_TRY(DescribeCopy(source.volume(), original, order));
    return store.Create(
        order.name, source.volume().backing(), copy, [&](const Volume& draft) -> Result<void> {
          const bool reserves = !copy.is_thin && draft.backing() == Backing::kLoop;
          if (reserves) CSI_TRY(CheckRoom(draft.storage(), copy.bytes));
          CSI_TRY(CopyStorage(source, draft, /*may_share=*/original.is_thin && copy.is_thin));
          return draft.GrowStorage(copy);
        });
  };
  const Description& asked = order.description;
  return asked.source_volume.empty()
             ? WithSource(store.Snapshots(), mounts, asked.source_snapshot, call, create)
             : WithSource(store, mounts, asked.source_volume, call, create);
}

}  // namespace

Result<Parameters> ReadParameters(const StringMap& parameters) {
  Parameters read;
  for (const auto& [key, value] : parameters) {
    if (key.starts_with(kKubernetesPrefix)) continue;
    if (key == "thin") {
      read.is_thin = ParseBoolean(value);
      if (!read.is_thin) return Usage("thin is true or false, and not {}", Quoted(value));
    } else if (key != "backing") {
      return Usage("there is no parameter {}", Quoted(key)).WithHint("there are backing and thin");
    } else if (value == "loop" || value == "directory") {
      read.backing = value == "loop" ? Backing::kLoop : Backing::kDirectory;
    } else {
      return Usage("there is no backing {}", Quoted(value)).WithHint("use loop or directory");
    }
  }
  return read;
}

Result<Order> MakeOrder(const std::string& name, SizeRange range, const std::vector<Access>& uses,
                        const StringMap& parameters) {
  CSI_TRY(CheckVolumeName(name));
  const auto [backing, is_thin] = CSI_TRY(ReadParameters(parameters));
  Order order{
      .name = name,
      .range = range,
      .backing = backing.value_or(CanUseLoopDevices() ? Backing::kLoop : Backing::kDirectory),
      .needs_that_backing = backing.has_value(),
      .needs_thin = is_thin,
      .description = {.is_thin = is_thin == true}};
  std::string& fs_type = order.description.fs_type;
  for (const Access& access : uses) {
    if (auto supported = CheckSupported(access, order.backing); !supported) {
      return supported.error().As(ErrorCode::kUsage);
    }
    order.needs_that_backing |= access.block;
    if (access.fs_type.empty() || order.backing == Backing::kDirectory) continue;
    if (!fs_type.empty() && fs_type != access.fs_type) {
      return Usage("one volume cannot be both {} and {}", fs_type, access.fs_type);
    }
    fs_type = access.fs_type;
  }
  if (range.required == 0) {
    range.required = range.limit > 0 ? std::min(kDefaultSize, range.limit / kBlockSize * kBlockSize)
                                     : kDefaultSize;
  }
  order.description.bytes = CSI_TRY(ChooseSize(range, SmallestSizeFor(fs_type)));
  return order;
}

Result<std::int64_t> Provision(const VolumeStore& store, const MountTable& mounts,
                               const Order& order, const Call& call) {
  if (const auto volume = CSI_TRY(store.Find(order.name))) return SizeIfItFits(*volume, order);
  const Description& asked = order.description;
  const Result<void> created = asked.source_volume.empty() && asked.source_snapshot.empty()
                                   ? store.Create(order.name, order.backing, asked)
                                   : CreateCopy(store, mounts, order, call);
  if (!created && order.backing == Backing::kDirectory) return created.error();
  if (!created) {
    return Unreserved(order.name, created.error(),
                      "free some, ask for less, or create it with the parameter thin=true");
  }
  return CSI_TRY(CSI_TRY(store.Get(order.name)).ReadDescription()).bytes;
}

Result<Volume> TakeSnapshot(const VolumeStore& store, const MountTable& mounts,
                            const std::string& name, const std::string& volume, const Call& call) {
  const VolumeStore snapshots = store.Snapshots();
  if (const auto earlier = CSI_TRY(snapshots.Find(name))) {
    const std::string source = CSI_TRY(earlier->ReadDescription()).source_volume;
    if (source == volume) return *earlier;
    return Answer(grpc::ALREADY_EXISTS, "snapshot {} already exists, of volume {}", name, source);
  }
  const Order order = {.name = name, .description = {.source_volume = volume}};
  CSI_TRY(WithSource(
      store, mounts, volume, call,
      [&](const Presence& source, const Description& original) -> Result<void> {
        const Description copy = CSI_TRY(DescribeCopy(source.volume(), original, order));
        return snapshots.Create(name, source.volume().backing(), copy, [&](const Volume& draft) {
          return CopyStorage(source, draft, /*may_share=*/original.is_thin);
        });
      }));
  return snapshots.Get(name);
}

Result<std::int64_t> Expand(const Presence& presence, SizeRange range) {
  const Volume& volume = presence.volume();
  Description description = CSI_TRY(volume.ReadDescription());
  const std::int64_t bytes = CSI_TRY(ChooseSize(range, description.bytes));
  const bool grows = std::exchange(description.bytes, bytes) != bytes;
  // Even at the same size, which reserves the room of a volume that has none.
  if (const Result<void> grown = volume.GrowStorage(description); !grown) {
    return Unreserved(volume.name(), grown.error(), "free some, or ask for less");
  }
  if (!grows) return bytes;
  for (const LoopDevice& device : presence.devices()) {
    CSI_TRY(RefreshCapacity(device, volume.storage()));
  }
  description.must_grow = description.has_data;
  CSI_TRY(volume.Write(description));
  return bytes;
}

Result<void> CheckDeletable(const Presence& presence) {
  const Volume& volume = presence.volume();
  CSI_TRY(presence.CheckUnmounted());
  if (LoopTable devices; CSI_TRY(AttachedNode(volume, devices))) {
    return Refused("volume {} is still attached", volume.name()).WithHint("detach it first");
  }
  const AbsolutePath directory = CSI_TRY(ResolvePath(volume.directory().str()));
  if (const auto inside = CSI_TRY(presence.mounts().AtOrUnder(directory)); !inside.empty()) {
    return Refused("{} is a mount inside volume {}", inside.front().mount_point, volume.name())
        .WithHint("unmount it first");
  }
  if (volume.backing() == Backing::kLoop) return {};
  const HolderNames holders =
      CSI_TRY(FindMounts(presence.mounts(), std::bind_front(&Presence::Shows, &presence)));
  if (!holders.empty())
    return Refused("volume {} is still in use: {}", volume.name(), ListHolders(holders));
  return {};
}

}  // namespace csi_shim::loop
