// Keeping secrets out of what we print and store, even when a driver repeats them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "csi_shim/volume.h"
#include "model/secrets.h"

namespace csi_shim {

// Removes sensitive values from a driver's text, in the spellings that drivers give them.
class Redactor {
 public:
  void AddSecrets(const Secrets& secrets);
  void AddMountFlags(const std::vector<std::string>& flags);
  void AddContext(const StringMap& context);

  // `harmless`, such as the volume's handle, is left in even if it is also a context value.
  std::string Redact(std::string_view text, std::string_view harmless = "") const;

 private:
  struct Needle {
    std::string text;
    bool is_secret = false;
  };

  void Add(std::string_view value, bool is_secret);

  std::vector<Needle> needles_;
};

// A context that must be stored and passed on, although the driver may have copied secrets into it.
// Masking puts the secret's key in place of its value, and unmasking puts the value back.
StringMap MaskSecrets(StringMap context, const Secrets& secrets);
bool HasMaskedSecrets(const StringMap& context);
Result<StringMap> UnmaskSecrets(StringMap context, const Secrets& secrets);

}  // namespace csi_shim
