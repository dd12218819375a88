#include "compatibility/tree_image.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

struct stat StatusOfFile(const AbsolutePath& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) throw std::runtime_error("cannot stat " + path.str());
  return status;
}

}  // namespace

nlohmann::json TakeImage(const AbsolutePath& top) {
  nlohmann::json mounts = nlohmann::json::array();
  for (const std::string& text : MountsUnder(top)) {
    const AbsolutePath path = Must(AbsolutePath::Parse(text));
    struct statvfs flags = {};
    if (path == top || statvfs(path.c_str(), &flags) != 0) continue;
    mounts.push_back({{"at", path.RelativeTo(top)},
                      {"of", StatusOfFile(path).st_ino},
                      {"readOnly", (flags.f_flag & ST_RDONLY) != 0}});
  }
  for (std::size_t i = mounts.size(); i > 0; --i) Unmount(top / mounts[i - 1].value("at", ""));

  nlohmann::json files;
  std::map<ino_t, std::string> by_inode;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(top.str())) {
    const AbsolutePath path = Must(AbsolutePath::Parse(entry.path().string()));
    const std::string name(path.RelativeTo(top));
    const struct stat status = StatusOfFile(path);
    const std::string mode = fmt::format("{:o}", status.st_mode & ALLPERMS);
    by_inode[status.st_ino] = name;
    if (S_ISDIR(status.st_mode)) files[name] = {{"mode", mode}};
    if (S_ISREG(status.st_mode)) files[name] = {{"mode", mode}, {"text", ReadText(path)}};
    if (S_ISLNK(status.st_mode)) files[name] = {{"link", read_symlink(entry.path()).string()}};
  }
  for (nlohmann::json& mount : mounts) mount["of"] = by_inode.at(mount["of"]);
  return {{"files", files}, {"mounts", mounts}, {"device", StatusOfFile(top).st_dev}};
}

void RestoreFiles(const nlohmann::json& image, const AbsolutePath& top) {
  // The one thing in a record that cannot be the same here: the kernel numbers each tmpfs anew.
  const std::string old_device = fmt::format(R"("device":{},)", image.at("device").dump());
  const std::string new_device = fmt::format(R"("device":{},)", StatusOfFile(top).st_dev);
  // Keys are sorted, so a directory comes before what is in it.
  for (const auto& [name, file] : image.at("files").items()) {
    const AbsolutePath path = top / name;
    if (file.contains("link")) {
      std::filesystem::create_symlink(file.value("link", ""), path.str());
      continue;
    }
    if (file.contains("text")) {
      WriteText(path, ReplaceAll(file.value("text", ""), old_device, new_device));
    } else {
      MakeDirectory(path);
    }
    const int mode = std::stoi(file.value("mode", ""), nullptr, 8);
    std::filesystem::permissions(path.str(), static_cast<std::filesystem::perms>(mode));
  }
}

void RestoreMounts(const nlohmann::json& image, const AbsolutePath& top) {
  for (const nlohmann::json& mount : image.at("mounts")) {
    BindMount(top / mount.value("of", ""), top / mount.value("at", ""), mount.at("readOnly"));
  }
}

}  // namespace csi_shim::test
