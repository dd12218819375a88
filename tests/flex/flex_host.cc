#include "flex/flex_host.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "os/system_disk.h"

namespace csi_shim::test {

std::string FlexHost::ScriptOf(const std::string& name, const std::string& cases,
                               Otherwise otherwise) const {
  std::string real = R"([ "$1" != init ] || ok '"capabilities": {"attach": false}'
    echo '{"status": "Not supported"}')";
  if (otherwise != Otherwise::kUnsupported) {
    const char* file = otherwise == Otherwise::kDiskDriver ? "/tests/flex/drivers/disk"
                                                           : "/docs/examples/flexvolume-dir";
    real = fmt::format(R"(sh {}{} "$@")", ShellQuoted(SOURCE_DIRECTORY), file);
  }
  return fmt::format(R"(#!/bin/sh
export BOX={} IMAGES={} PATH="$PATH:/usr/sbin"
printf '%s\n' "$*" >>"$BOX/{}.calls"
ok() {{ echo "{{\"status\": \"Success\"${{1:+, $1}}}}"; exit; }}
real() {{ {}; }}
case $1 in
{}
esac
real "$@"
)",
                     ShellQuoted(box.path().str()), ShellQuoted((box / "images").str()), name, real,
                     cases);
}

void FlexHost::Install(const std::string& name, const std::string& cases, Otherwise otherwise) {
  MakeDirectory(flex_dir);
  Must(SystemDisk().MakeDirectory(HomeOf(name), 0755));
  Must(SystemDisk().Write(HomeOf(name) / ".new", ScriptOf(name, cases, otherwise), {0755}));
  Must(SystemDisk().Rename(HomeOf(name) / ".new", HomeOf(name) / name));
}

Words FlexHost::Calls(const std::string& name) const {
  const AbsolutePath file = box / (name + ".calls");
  const std::string text = Exists(file) ? ReadText(file) : "";
  const auto lines = Split(text, '\n');
  return {lines.begin(), lines.end() - 1};
}

Words FlexHost::Commands(const std::string& name) const {
  Words commands;
  for (const std::string& call : Calls(name)) {
    if (call != "init") commands.emplace_back(Split(call, ' ').front());
  }
  return commands;
}

std::size_t FlexHost::Count(const std::string& name, const std::string& command) const {
  return std::ranges::count(command == "init" ? Calls(name) : Commands(name), command);
}

void FlexHost::MakeImage(const std::string& volume, const std::string& fs_type,
                         const std::string& size) const {
  const AbsolutePath image = box / "images" / volume;
  MakeDirectory(image.Parent());
  ASSERT_THAT(RunToEnd({"truncate", "--size", size, image.str()}), Exits(0));
  if (fs_type.empty()) return;
  ASSERT_THAT(RunToEnd({"mkfs." + fs_type, "-q", image.str()}), Exits(0));
}

Words FlexHost::ShimWith(const Words& words) const {
  return ShimWords(root, Words{"--flex-dir", flex_dir.str()} + words);
}

Words FlexHost::MountWords(const std::string& name, const Words& more) const {
  return Words{"mount", "vol", target.str(), "--driver", "test/" + name} + more;
}

Words FlexHost::InUse() const {
  return JsonOf(Shim({"in-use", "--json"})).at("volumesInUse").get<Words>();
}

void FlexHost::ExpectNothingLeft() const {
  EXPECT_THAT(MountsUnder(box.path()), SizeIs(1));
  EXPECT_FALSE(Exists(target));
  EXPECT_EQ(JsonOf(Shim({"list", "--json"})).at("volumes").size(), 0U);
  EXPECT_THAT(FilesUnder(root / "plugins"), IsEmpty());
  // The kernel lets a loop device go only when whoever looked at it last has closed it.
  EXPECT_TRUE(Eventually([&] { return box.LoopDevices().empty(); }));
}

}  // namespace csi_shim::test
