#include "base/path.h"

#include <algorithm>
#include <climits>

#include "base/text.h"

namespace csi_shim {

Result<AbsolutePath> AbsolutePath::Parse(std::string_view text) {
  if (!text.starts_with('/')) return Usage("{} is not an absolute path", Quoted(text));
  if (text.find('\0') != std::string_view::npos) return Usage("a path cannot hold a NUL byte");
  // The kernel too counts a path as it is spelled.
  if (text.size() >= PATH_MAX) return Usage("a path is over {} bytes", PATH_MAX - 1);
  AbsolutePath path;
  for (const std::string_view name : Split(text, '/')) {
    if (name.size() > NAME_MAX) return Usage("a name in a path is over {} bytes", NAME_MAX);
    if (name == "..") {
      path = path.Parent();
    } else if (name != ".") {
      path = path / name;
    }
  }
  return path;
}

AbsolutePath AbsolutePath::Parent() const {
  return AbsolutePath(text_.substr(0, std::max<std::size_t>(text_.rfind('/'), 1)));
}

std::string_view AbsolutePath::Name() const {
  return std::string_view(text_).substr(text_.rfind('/') + 1);
}

bool AbsolutePath::IsAtOrUnder(const AbsolutePath& ancestor) const {
  const std::size_t length = ancestor.text_.size();
  return text_.starts_with(ancestor.text_) &&
         (ancestor.IsRoot() || text_.size() == length || text_[length] == '/');
}

std::string_view AbsolutePath::RelativeTo(const AbsolutePath& ancestor) const {
  std::string_view rest = std::string_view(text_).substr(ancestor.text_.size());
  if (rest.starts_with('/')) rest.remove_prefix(1);
  return rest;
}

AbsolutePath AbsolutePath::operator/(std::string_view relative) const {
  std::string joined;
  joined.reserve(text_.size() + 1 + relative.size());
  joined += text_;
  if (!IsRoot() && !relative.empty()) joined += '/';
  joined += relative;
  return AbsolutePath(std::move(joined));
}

}  // namespace csi_shim
