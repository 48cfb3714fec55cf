#include "agent/inspect/build_label.h"

#include "common/elf.h"
#include "common/folder.h"
#include "common/percent_decode.h"

namespace gpuform::agent {
namespace {

// "cu130" for .../sgl_kernel-0.3.21%2Bcu130-cp310-abi3-manylinux2014_x86_64.whl. Empty if that is
// not a wheel of this package's version.
std::string LabelInWheelUrl(const std::string& url, const Distribution& package) {
  const std::string file = PercentDecode(BaseName(url));
  const Strings fields = Split(file, "-");
  const std::string prefix = package.version + "+";
  if (!file.ends_with(".whl") || fields.size() < 5 || ProjectName(fields[0]) != package.name ||
      !fields[1].starts_with(prefix)) {
    return "";
  }
  const std::string label = fields[1].substr(prefix.size());
  return IsWord(label, "._") ? label : "";
}

// From an index, pip refuses a renamed wheel, while uv installs it and keeps no record of its name.
// The libraries then tell for sgl-kernel, whose only published build for CUDA 13 is +cu130. That
// project is closed: its successor has another name.
std::string LabelFromLibraries(const Distribution& package) {
  if (package.name != "sgl-kernel" || ReadTrimmed(package.folder + "/INSTALLER") != "uv") return "";
  const auto needs_cuda_13 = [&](const Distribution::File& file) {
    if (!GlobMatches("sgl_kernel/*common_ops*.so", file.path)) return false;
    const auto elf = ElfFile::Open(package.site + "/" + file.path);
    return elf.ok() && Contains(elf->needed(), "libcudart.so.13");
  };
  return Any(package.files, needs_cuda_13) ? "cu130" : "";
}

}  // namespace

void AddBuildLabel(const std::string& url, Distribution& package) {
  if (StrContains(package.version, "+")) return;
  const std::string label =
      url.empty() ? LabelFromLibraries(package) : LabelInWheelUrl(url, package);
  if (label.empty()) return;
  package.version_in_metadata = package.version;
  package.version += "+" + label;
}

}  // namespace gpuform::agent
