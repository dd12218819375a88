#pragma once

#include "model/host.h"

namespace csi_shim {

// As Host's ListOpenFiles and LiesIn. Neither waits for a filesystem.
OpenFiles ReadOpenFiles();
Result<bool> OpenFileLiesIn(const OpenFile& file, const AbsolutePath& directory);

}  // namespace csi_shim
