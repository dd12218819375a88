#include "flex/installation.h"

#include <sys/stat.h>

#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "model/identity.h"
#include "os/directory_tree.h"
#include "os/system_disk.h"

namespace csi_shim::flex {
namespace {

// Follows symlinks, as running the driver does.
Result<struct stat> StatusOfFile(const AbsolutePath& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return OsError("looking at", path.str());
  return status;
}

}  // namespace

AbsolutePath KubeletsDirectory() {
  return AbsolutePath() / "usr/libexec/kubernetes/kubelet-plugins/volume/exec";
}

Installation Installation::Of(const AbsolutePath& directory, std::string_view name) {
  return Installation(directory / ReplaceAll(name, "/", "~"));
}

std::string Installation::Name() const { return ReplaceAll(home_.Name(), "~", "/"); }

AbsolutePath Installation::Executable() const { return home_ / Split(home_.Name(), '~').back(); }

bool Installation::IsPresent() const {
  const auto kind = SystemDisk().KindOf(Executable());
  return !kind || *kind != FileKind::kMissing;
}

Error Installation::Absence() const {
  return Retry("there is no FlexVolume driver at {}", Executable())
      .WithHint("install it there, or name its directory", {.option = "flexDir"});
}

Result<void> Installation::CheckMayRun() const {
  if (!IsPresent()) return Absence();
  if (!IsFlexDriver(Name()) || !CheckDriverName(Name())) {
    return Failed("{} is not named vendor~name", home_).WithHint("rename that directory");
  }
  const AbsolutePath executable = Executable();
  for (const AbsolutePath& path : {home_, executable}) {
    const mode_t mode = CSI_TRY(StatusOfFile(path)).st_mode;
    if ((mode & (S_IWGRP | S_IWOTH)) != 0) {
      return Refused("{} is writable by others than its owner, so the driver is not run", path)
          .WithHint("if you trust it, run: chmod go-w " + ShellQuoted(path.str()));
    }
    if (path == home_) continue;
    if (!S_ISREG(mode)) return Failed("{} is not a regular file", path);
    if ((mode & (S_IXUSR | S_IXGRP | S_IXOTH)) == 0) {
      return Failed("{} is not executable", path)
          .WithHint("run: chmod +x " + ShellQuoted(path.str()));
    }
  }
  return {};
}

std::string Installation::ExecutableStamp() const {
  const auto file = StatusOfFile(Executable());
  if (!file) return "";
  return fmt::format("{} {} {} {}.{}", file->st_ino, file->st_size, file->st_mode,
                     file->st_ctim.tv_sec, file->st_ctim.tv_nsec);
}

std::string Installation::TreeStamp() const {
  const auto home = StatusOfFile(home_);
  std::string facts = fmt::format("{} {}", home ? home->st_mode : 0, ExecutableStamp());
  std::ignore = WalkTree(home_, [&](const AbsolutePath& path, const TreeEntry& entry) {
    facts += fmt::format("\n{} {}", path, entry.inode);
    // A directory's own size and times change with its dot files too.
    if (entry.type != S_IFDIR) facts += fmt::format(" {} {}", entry.size, entry.changed.count());
  });
  return Sha256Hex(facts);
}

Result<std::vector<Installation>> ListInstallations(const AbsolutePath& directory) {
  const std::vector<std::string> names = CSI_TRY(SystemDisk().List(directory));
  std::vector<Installation> installations;
  for (const std::string& name : names) {
    if (!name.starts_with('.')) installations.emplace_back(directory / name);
  }
  return installations;
}

}  // namespace csi_shim::flex
