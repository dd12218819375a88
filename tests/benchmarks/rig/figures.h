// Taking measurements, and printing them with their spread.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace csi_shim::test {

// Repeated measurements of one time.
class Samples {
 public:
  void Add(double seconds) { seconds_.push_back(seconds); }
  // Adds the time that `work` takes on the clock.
  void Time(const std::function<void()>& work);

  double Median() const { return Quantile(0.5); }
  // Such as "2.31 ms (2.10 to 2.64, n=200)": the median, and the 10th and 90th percentiles.
  std::string Describe() const;

 private:
  double Quantile(double share) const;

  std::vector<double> seconds_;
};

void PrintFigure(std::string_view work, const Samples& samples);
// A missed target is printed as such, and fails nothing.
void PrintAgainst(std::string_view work, double figure, double most, std::string_view unit);
void PrintRatio(std::string_view work, const Samples& ours, std::string_view baseline_name,
                const Samples& baseline, double most);

// User and system time, with that of the children that it has waited for.
double CpuSecondsOf(pid_t process);
// Until it uses next to none, so that what follows one phase is not counted against the next.
void AwaitRest(pid_t process);
double ResidentMebibytesOf(pid_t process);

}  // namespace csi_shim::test
