#pragma once

#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A file of the checkout that the tests were built from.
inline AbsolutePath InCheckout(std::string_view relative) {
  const AbsolutePath noted = Must(AbsolutePath::Parse(BuiltProgram("source-directory")));
  return Must(AbsolutePath::Parse(ReadText(noted))) / relative;
}

}  // namespace csi_shim::test
