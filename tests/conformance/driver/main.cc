// faulty-driver DIRECTORY QUIRK
#include <unistd.h>

#include <cstdio>

#include "conformance/driver/exchange.h"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  using namespace csi_shim;
  if (argc != 3) return 2;
  const AbsolutePath directory = *AbsolutePath::Parse(argv[1]);
  if (argv[2] == test::kTripsOverOldSocket && access((directory / "csi.sock").c_str(), F_OK) == 0) {
    std::fputs("address already in use\n", stderr);
    return 1;
  }
  const test::FaultyDriver driver(directory, test::QuirkNamed(argv[2]).behaviour);
  pause();
}
