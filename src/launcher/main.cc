// The portable build's csi-shim. A dynamic program must name its loader by an absolute path, so
// this static one starts the real command through the loader and the libraries that lie beside it.
#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  // The path that execve was given, which needs no /proc.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const std::string started_as = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  // The image has no sleep, and a helper pod needs something to run.
  while (started_as.ends_with("/pause")) pause();

  std::array<char, PATH_MAX> self{};
  if (realpath(started_as.c_str(), self.data()) != nullptr) {
    const std::string path = self.data();
    const std::string top = path.substr(0, path.rfind('/'));
    const std::string loader = top + "/loader/csi-shim";  // Its name is what ps shows.
    const std::string name =
        started_as.ends_with("kubectl-csi_shim") ? "kubectl-csi_shim" : "csi-shim";
    const std::string program = top + "/lib/" + name;
    std::vector<const char*> words = {loader.c_str(), "--inhibit-cache", "--library-path",
                                      "$ORIGIN",      "--argv0",         name.c_str(),
                                      program.c_str()};
    words.insert(words.end(), argv + 1, argv + argc + 1);
    setenv("CSI_SHIM_LAUNCHER", path.c_str(), 1);
    unsetenv("LD_PRELOAD");  // What the host built for its own C library may not fit ours.
    execv(loader.c_str(), const_cast<char* const*>(words.data()));
  }
  std::perror("csi-shim: starting the loader beside this program");
  return EXIT_FAILURE;
}
