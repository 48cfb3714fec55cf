#include "controller/sources/wheel_cuda.h"

#include <fcntl.h>

#include "common/cuda_releases.h"
#include "common/python_version.h"
#include "common/wheel_labels.h"

namespace gpuform::controller {
namespace {

// Libraries are read up to this total in any case, which usually reveals a wheel for several
// majors.
constexpr uint64_t kAlwaysReadBytes = 4 << 20;

std::string ProjectOf(const Wheel& wheel) { return ProjectName(Split(wheel.file, "-").front()); }

}  // namespace

std::set<uint32_t> MajorsIn(const std::string& cuda) {
  std::set<uint32_t> majors;
  for (const std::string& one : Split(cuda, ", ")) majors.insert(Version::Of(one)[0]);
  return majors;
}

std::set<uint32_t> MajorsNeededBy(const ElfFile& library) {
  std::set<uint32_t> majors;
  for (const std::string& soname : library.needed()) {
    // Triton brings a profiler of CUDA 12 along, and works with either major.
    if (!soname.starts_with("libcupti")) majors.insert(CudaMajorOf(soname));
  }
  majors.erase(0);
  return majors;
}

std::string LabelledCuda(const Wheel& wheel) {
  const std::string label = CudaInVersion(wheel.version);
  return label.empty() ? CudaInName(ProjectOf(wheel)) : label;
}

StatusOr<std::optional<CudaBuild>> StatedBuild(const Wheel& wheel, const WheelArchive& archive) {
  if (ProjectOf(wheel).starts_with("nvidia-")) {
    if (const std::string label = LabelledCuda(wheel); !label.empty()) return CudaBuild{label};
    const WheelArchive::Member* file = archive.Find("nvidia/cu[1-9][0-9]/*");
    if (file != nullptr) return CudaBuild{file->name.substr(9, 2)};
  }
  const WheelArchive::Member* file = archive.Find("torch/version.py");
  if (file == nullptr) return std::nullopt;
  ASSIGN_OR_RETURN(const std::string text, archive.Text(*file));
  const std::optional<std::string> cuda = AssignedPythonString(text, "cuda");
  if (cuda == "") return CudaBuild{.cpu_only = true};
  if (cuda && Version::Parse(*cuda)) return CudaBuild{*cuda};
  return std::nullopt;
}

CudaBuild BuildOf(const std::set<uint32_t>& majors, const std::string& label) {
  if (majors.empty() || majors == MajorsIn(label)) return {label};
  Strings texts;
  for (const uint32_t major : majors) texts.push_back(std::to_string(major));
  return {Join(texts)};
}

StatusOr<CudaBuild> ReadBuild(const Wheel& wheel, const WheelArchive& archive, uint32_t expected,
                              const Cache& cache) {
  ASSIGN_OR_RETURN(const auto stated, StatedBuild(wheel, archive));
  if (stated) return *stated;
  const std::string label = LabelledCuda(wheel);
  const auto enough = [&](const std::set<uint32_t>& seen) {
    return expected == 0 ? !seen.empty() : seen.contains(expected);
  };
  ASSIGN_OR_RETURN(const ScratchFolder scratch, cache.Scratch());
  const std::string path = scratch.path() + "/library";
  std::set<uint32_t> majors;
  uint64_t cost = 0;
  for (const WheelArchive::Member& member : archive.Libraries()) {
    cost += member.packed_size;
    if (cost > kAlwaysReadBytes && enough(majors.empty() ? MajorsIn(label) : majors)) break;
    ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, 0600));
    RETURN_IF_ERROR(archive.Stream(
        member, [&](std::string_view chunk) { return WriteAll(file.get(), chunk, path); }));
    // A linker script, or a file for another system, may have such a name.
    if (const auto library = ElfFile::Open(path); library.ok())
      majors.merge(MajorsNeededBy(*library));
  }
  return BuildOf(majors, label);
}

}  // namespace gpuform::controller
