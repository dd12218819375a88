#include "compatibility/tree_image.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/text.h"
#include "store/record_file.h"
#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

struct stat StatusOfFile(const AbsolutePath& path) {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) throw std::runtime_error("cannot stat " + path.str());
  return status;
}

// A disk image is nearly all zeros. These are its other bytes, in hex, by offset.
nlohmann::json RunsOf(std::string_view bytes) {
  constexpr std::string_view kGap("\0\0\0\0\0\0\0\0", 8);
  nlohmann::json runs;
  for (std::size_t at = bytes.find_first_not_of('\0'); at != std::string_view::npos;) {
    const std::string_view run = bytes.substr(at, bytes.find(kGap, at) - at);
    std::string hex;
    for (const char byte : run) hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    runs[std::to_string(at)] = hex;
    at = bytes.find_first_not_of('\0', at + run.size());
  }
  return runs;
}

std::string BytesOf(const nlohmann::json& file) {
  std::string bytes(file.at("size").get<std::size_t>(), '\0');
  for (const auto& [offset, run] : file.at("runs").items()) {
    const std::string hex = run;
    for (std::size_t i = 0; i < hex.size() / 2; ++i) {
      bytes.at(std::stoul(offset) + i) =
          static_cast<char>(std::stoi(hex.substr(2 * i, 2), nullptr, 16));
    }
  }
  return bytes;
}

nlohmann::json ImageOfFile(const AbsolutePath& path, const std::string& mode) {
  const std::string bytes = ReadText(path);
  if (bytes.find('\0') == std::string::npos) return {{"mode", mode}, {"text", bytes}};
  return {{"mode", mode}, {"size", bytes.size()}, {"runs", RunsOf(bytes)}};
}

// All that a record can say of a loop device.
nlohmann::json DescribeLoop(const std::string& device, const AbsolutePath& top) {
  const AbsolutePath node = Must(AbsolutePath::Parse(device));
  const auto attribute = [&](std::string_view name) {
    return std::string(Trim(ReadText(AbsolutePath() / "sys/block" / node.Name() / name)));
  };
  return {{"file", Must(AbsolutePath::Parse(attribute("loop/backing_file"))).RelativeTo(top)},
          {"path", device},
          {"number", StatusOfFile(node).st_rdev},
          {"sequence", std::stoull(attribute("diskseq"))}};
}

// The kernel numbers each filesystem and device anew, so records cannot say the same of them here.
void Renumber(const nlohmann::json& image, const AbsolutePath& top, const nlohmann::json& then,
              const nlohmann::json& now) {
  for (const auto& [name, file] : image.at("files").items()) {
    if (const std::string link = file.value("link", "");
        name.ends_with(".mount") && then.contains("number")) {
      const auto numbers = [](const nlohmann::json& loop) {
        return fmt::format(" {0} {0} {1} ", loop.at("number").dump(), loop.at("sequence").dump());
      };
      std::filesystem::remove((top / name).str());
      std::filesystem::create_symlink(ReplaceAll(link, numbers(then), numbers(now)),
                                      (top / name).str());
    }
    if (!file.contains("text")) continue;
    const auto renumbered = [&](std::string text) {
      for (const auto& [key, value] : then.items()) {
        const std::regex number(fmt::format(R"(":{}([,}}]))", value.dump()));
        text = std::regex_replace(text, number, fmt::format(R"(":{}$1)", now.at(key).dump()));
      }
      return text;
    };
    if (name.ends_with(".json")) WriteText(top / name, renumbered(ReadText(top / name)));
    if (Record record = DecodeRecord(ReadText(top / name), ""); !record.file.cell.empty()) {
      const Cell cell = Must(DecodeJson<Cell>(renumbered(record.file.cell)));
      static_cast<Progress&>(record) = cell.progress;
      WriteText(top / name, Must(EncodeRecord(record, cell.boot_id)));
    }
  }
}

}  // namespace

std::string LoopDeviceUnder(const AbsolutePath& top) {
  // By inode, since a test beside this one has a file of the same name.
  const AbsolutePath image = top / "root/csi-shim/loop/volumes/loop/image";
  if (!Exists(image)) return "";
  return std::string(Trim(RunToEnd({"losetup", "-nO", "NAME", "--associated", image.str()}).out));
}

nlohmann::json TakeImage(const AbsolutePath& top) {
  nlohmann::json mounts = nlohmann::json::array();
  for (const std::string& text : MountsUnder(top)) {
    const AbsolutePath path = Must(AbsolutePath::Parse(text));
    struct statvfs flags = {};
    if (path == top || statvfs(path.c_str(), &flags) != 0) continue;
    mounts.push_back({{"at", path.RelativeTo(top)}, {"readOnly", (flags.f_flag & ST_RDONLY) != 0}});
    const struct stat status = StatusOfFile(path);
    if (status.st_dev == StatusOfFile(top).st_dev) mounts.back()["of"] = status.st_ino;
  }
  const nlohmann::json loop = DescribeLoop(LoopDeviceUnder(top), top);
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
    if (S_ISREG(status.st_mode)) files[name] = ImageOfFile(path, mode);
    if (S_ISLNK(status.st_mode)) files[name] = {{"link", read_symlink(entry.path()).string()}};
  }
  for (nlohmann::json& mount : mounts) {
    if (mount.contains("of")) mount["of"] = by_inode.at(mount["of"]);
  }
  return {
      {"files", files}, {"mounts", mounts}, {"device", StatusOfFile(top).st_dev}, {"loop", loop}};
}

void RestoreFiles(const nlohmann::json& image, const AbsolutePath& top) {
  // Keys are sorted, so a directory comes before what is in it.
  for (const auto& [name, file] : image.at("files").items()) {
    const AbsolutePath path = top / name;
    if (file.contains("link")) {
      std::filesystem::create_symlink(file.value("link", ""), path.str());
      continue;
    }
    if (file.contains("text")) {
      WriteText(path, file.value("text", ""));
    } else if (file.contains("runs")) {
      WriteText(path, BytesOf(file));
    } else {
      MakeDirectory(path);
    }
    const int mode = std::stoi(file.value("mode", ""), nullptr, 8);
    std::filesystem::permissions(path.str(), static_cast<std::filesystem::perms>(mode));
  }
  Renumber(image, top, {{"top", image.at("device")}}, {{"top", StatusOfFile(top).st_dev}});
}

void RestoreMounts(const nlohmann::json& image, const AbsolutePath& top) {
  std::string device;
  if (image.contains("loop")) {
    const std::string file = (top / image["loop"].value("file", "")).str();
    device = Trim(RunToEnd({"losetup", "--find", "--show", file}).out);
    Renumber(image, top, image["loop"], DescribeLoop(device, top));
  }
  for (const nlohmann::json& mount : image.at("mounts")) {
    const AbsolutePath at = top / mount.value("at", "");
    if (mount.contains("of")) {
      BindMount(top / mount.value("of", ""), at, mount.at("readOnly"));
    } else {
      ASSERT_THAT(RunToEnd({"mount", device, at.str()}), Exits(0));
    }
  }
}

}  // namespace csi_shim::test
