#include "benchmarks/rig/figures.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <thread>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

std::string ReadProc(pid_t process, std::string_view name) {
  return Must(ReadFile(fmt::format("/proc/{}/{}", process, name), 4096));
}

}  // namespace

void Samples::Time(const std::function<void()>& work) {
  const TimePoint start = std::chrono::steady_clock::now();
  work();
  Add(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

double Samples::Quantile(double share) const {
  std::vector<double> sorted = seconds_;
  std::ranges::sort(sorted);
  return sorted.at(std::lround(share * static_cast<double>(sorted.size() - 1)));
}

std::string Samples::Describe() const {
  const bool is_short = Median() < 1;
  const double scale = is_short ? 1000 : 1;
  return fmt::format("{:.2f} {} ({:.2f} to {:.2f}, n={})", Median() * scale, is_short ? "ms" : "s",
                     Quantile(0.1) * scale, Quantile(0.9) * scale, seconds_.size());
}

void PrintFigure(std::string_view work, const Samples& samples) {
  fmt::print("{}: {}\n", work, samples.Describe());
}

void PrintAgainst(std::string_view work, double figure, double most, std::string_view unit) {
  fmt::print("{}: {:.3g} {}; the target of {:.3g} is {}\n", work, figure, unit, most,
             figure <= most ? "met" : "MISSED");
  std::fflush(stdout);
}

void PrintRatio(std::string_view work, const Samples& ours, std::string_view baseline_name,
                const Samples& baseline, double most) {
  PrintFigure(work, ours);
  PrintFigure(fmt::format("  {}", baseline_name), baseline);
  PrintAgainst("  ratio", ours.Median() / baseline.Median(), most, "times");
}

double CpuSecondsOf(pid_t process) {
  clockid_t clock = 0;
  timespec own = {};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &own) != 0) {
    throw std::runtime_error("the process is gone");
  }
  // The fields after the command's name start with the third. The children's are the 16th and 17th.
  const std::string line = ReadProc(process, "stat");
  const auto fields = Split(std::string_view(line).substr(line.rfind(')') + 2), ' ');
  const double ticks =
      std::stod(std::string(fields.at(13))) + std::stod(std::string(fields.at(14)));
  return static_cast<double>(own.tv_sec) + static_cast<double>(own.tv_nsec) / 1e9 +
         ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

void AwaitRest(pid_t process) {
  constexpr double kBusySeconds = 0.03;
  for (double before = -1; CpuSecondsOf(process) - before > kBusySeconds;
       std::this_thread::sleep_for(Duration(500)))
    before = CpuSecondsOf(process);
}

double ResidentMebibytesOf(pid_t process) {
  const std::string line = ReadProc(process, "statm");
  return std::stod(line.substr(line.find(' '))) * getpagesize() / (1024 * 1024);
}

}  // namespace csi_shim::test
