// What `conformance` is asked to do, in our options or in csi-sanity's.
#pragma once

#include "cli/invocation.h"
#include "cli/options.h"
#include "conformance/conformance.h"

namespace csi_shim::cli {

inline constexpr Option kOnly = {"--only", "ID", "Run just this check or group (repeats)",
                                 kRepeated};
inline constexpr Option kJunit = {"--junit", "FILE", "Also write the results as JUnit XML"};
inline constexpr Option kListChecks = {"--list", "", "List the checks and run none"};
inline constexpr Option kMarkdown = {"--markdown", "FILE", "Also write a report to publish"};

Options ConformanceOptions();

// With ours in place of each of csi-sanity's.
Result<Arguments> WithoutSanityOptions(Arguments arguments);

// All but the driver's endpoints.
Result<conformance::Options> ReadCheckingOptions(const Arguments& arguments,
                                                 const Endpoints& endpoints);

}  // namespace csi_shim::cli
