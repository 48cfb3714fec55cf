#include "controller/adopt/layers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <unordered_set>

#include "common/folder.h"

namespace gpuform::controller {
namespace {

using Kind = TarReader::Kind;

constexpr std::string_view kWhiteout = ".wh.";
constexpr std::string_view kOpaque = ".wh..wh..opq";
constexpr int kMaxLinks = 40;

// Whether a file's data is unpacked. Large weights and static libraries get only their size, unless
// they belong to a Python package, whose files are compared with its RECORD, or are in uv's cache,
// which packages hard-link to.
bool NeedsData(const std::string& path, uint64_t size) {
  static const Strings kBulk = Split(".a .safetensors .gguf .pt .pth .ckpt .onnx .engine", " ");
  return size < (1 << 20) || StrContains(path, "-packages/") || StrContains(path, "/uv/") ||
         !Any(kBulk, [&](const std::string& ending) { return path.ends_with(ending); });
}

bool IsRealFolder(const std::string& path) {
  struct stat info{};
  return lstat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode);
}

// Ignores the umask, since the agent reads the image as another user.
Status MakeWorldReadableFolder(const std::string& path) {
  if (mkdir(path.c_str(), 0755) == 0 && chmod(path.c_str(), 0755) == 0) return OkStatus();
  return SystemError("cannot make the folder {}", path);
}

StatusOr<Strings> PartsOf(const std::string& name) {
  Strings parts = Split(name, "/");
  std::erase(parts, ".");
  if (Contains(parts, "..")) return Corrupt("'{}' leads out of the image", name);
  return parts;
}

// Applies the members of one layer. Paths here start with a slash, are relative to the root, and
// have had their links resolved.
class LayerWriter {
 public:
  LayerWriter(TarReader& tar, const std::string& root) : tar_(tar), root_(root) {}

  Status Apply(const TarReader::Member& member) {
    ASSIGN_OR_RETURN(Strings parts, PartsOf(member.name));
    if (parts.empty()) return OkStatus();
    const std::string name = parts.back();
    parts.pop_back();
    ASSIGN_OR_RETURN(const std::string folder, ResolveFolder(parts, true));
    if (name == kOpaque) return HideBelow(folder);
    if (name.starts_with(kWhiteout)) {
      const std::string hidden = name.substr(kWhiteout.size());
      if (hidden.empty() || hidden == "." || hidden == "..")
        return Corrupt("'{}' leads out of the image", member.name);
      return Hide(folder + "/" + hidden);
    }
    const std::string path = folder + "/" + name;
    written_paths_.insert(path);
    return Make(member, root_ + path);
  }

 private:
  // Follows links as they would be followed inside the image. With `make`, missing folders are
  // made, and every folder on the way counts as this layer's.
  StatusOr<std::string> ResolveFolder(const Strings& parts, bool make) {
    Strings remaining(parts.rbegin(), parts.rend());
    std::string path;
    for (int links = 0; !remaining.empty();) {
      const std::string part = remaining.back();
      remaining.pop_back();
      if (part == ".." && !path.empty()) path.resize(path.rfind('/'));
      if (part == ".." || part == ".") continue;
      if (const auto target = ReadLink(Format("{}{}/{}", root_, path, part))) {
        if (++links > kMaxLinks) return Corrupt("the links at {}/{} make a loop", path, part);
        if (target->starts_with('/')) path.clear();
        const Strings more = Split(*target, "/");
        remaining.insert(remaining.end(), more.rbegin(), more.rend());
        continue;
      }
      path += "/" + part;
      if (make) RETURN_IF_ERROR(EnsureFolder(path));
    }
    return path;
  }

  // Makes `path` a folder of this layer, replacing any file that a lower layer has there.
  Status EnsureFolder(const std::string& path) {
    written_paths_.insert(path);
    if (IsRealFolder(root_ + path)) return OkStatus();
    RETURN_IF_ERROR(RemoveTree(root_ + path));
    return MakeWorldReadableFolder(root_ + path);
  }

  // A whiteout hides only what lower layers have, wherever in its own layer it stands.
  Status Hide(const std::string& path) {
    if (!written_paths_.contains(path)) return RemoveTree(root_ + path);
    return IsRealFolder(root_ + path) ? HideBelow(path) : OkStatus();
  }

  Status HideBelow(const std::string& folder) {
    ASSIGN_OR_RETURN(const Strings names, ListFolder(root_ + folder));
    for (const std::string& name : names) RETURN_IF_ERROR(Hide(folder + "/" + name));
    return OkStatus();
  }

  Status Make(const TarReader::Member& member, const std::string& full) {
    if (member.kind == Kind::kFolder && IsRealFolder(full)) return OkStatus();
    RETURN_IF_ERROR(RemoveTree(full));
    switch (member.kind) {
      case Kind::kFolder:
        return MakeWorldReadableFolder(full);
      case Kind::kFile:
        return Write(member, full);
      case Kind::kHardLink:
        return MakeHardLink(member, full);
      case Kind::kLink:
        if (member.target.empty() || symlink(member.target.c_str(), full.c_str()) == 0) break;
        return SystemError("cannot make the link {}", full);
      case Kind::kOther:
        break;
    }
    return OkStatus();
  }

  Status Write(const TarReader::Member& member, const std::string& full) {
    ASSIGN_OR_RETURN(const Fd file, OpenFile(full, O_WRONLY | O_CREAT | O_EXCL, 0600));
    if (fchmod(file.get(), member.executable ? 0755 : 0644) != 0)
      return SystemError("cannot set the mode of {}", full);
    if (NeedsData(member.name, member.size))
      return tar_.Stream([&](std::string_view chunk) { return WriteAll(file.get(), chunk, full); });
    if (ftruncate(file.get(), static_cast<off_t>(member.size)) == 0) return OkStatus();
    return SystemError("cannot write {}", full);
  }

  Status MakeHardLink(const TarReader::Member& member, const std::string& full) {
    ASSIGN_OR_RETURN(Strings parts, PartsOf(member.target));
    if (parts.empty()) return Corrupt("the hard link '{}' leads nowhere", member.name);
    const std::string name = parts.back();
    parts.pop_back();
    ASSIGN_OR_RETURN(const std::string folder, ResolveFolder(parts, false));
    const std::string original = Format("{}{}/{}", root_, folder, name);
    // The original is missing if it was a device. linkat does not follow a link at the end of a
    // path.
    if (linkat(AT_FDCWD, original.c_str(), AT_FDCWD, full.c_str(), 0) == 0 || errno == ENOENT)
      return OkStatus();
    return SystemError("cannot make the hard link {}", full);
  }

  TarReader& tar_;
  const std::string& root_;
  std::unordered_set<std::string> written_paths_;
};

}  // namespace

Status ApplyLayer(TarReader& layer, const std::string& root) {
  if (chmod(root.c_str(), 0755) != 0) return SystemError("cannot set the mode of {}", root);
  LayerWriter writer(layer, root);
  while (true) {
    ASSIGN_OR_RETURN(const auto member, layer.Next());
    if (!member) return OkStatus();
    RETURN_IF_ERROR(writer.Apply(*member));
  }
}

}  // namespace gpuform::controller
