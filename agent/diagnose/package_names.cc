#include "agent/diagnose/package_names.h"

#include <array>

#include "common/cuda_releases.h"
#include "common/format.h"

namespace gpuform::agent {
namespace {

struct SystemLibrary {
  const char* soname;
  const char* deb;
  const char* rpm;
};

// Libraries outside a toolkit that GPU packages often link, and their packages on Debian and RHEL.
constexpr auto kSystemLibraries = std::to_array<SystemLibrary>({
    {"libnuma.so.1", "libnuma1", "numactl-libs"},
    {"libibverbs.so.1", "libibverbs1", "libibverbs"},
    {"libmlx5.so.1", "ibverbs-providers", "libibverbs"},
    {"librdmacm.so.1", "librdmacm1", "librdmacm"},
    {"libgomp.so.1", "libgomp1", "libgomp"},
    {"libstdc++.so.6", "libstdc++6", "libstdc++"},
    {"libgfortran.so.5", "libgfortran5", "libgfortran"},
    {"libatomic.so.1", "libatomic1", "libatomic"},
    {"libz.so.1", "zlib1g", "zlib"},
    {"libaio.so.1", "libaio1", "libaio"},
    {"libGL.so.1", "libgl1", "mesa-libGL"},
    {"libglib-2.0.so.0", "libglib2.0-0", "glib2"},
    {"libgthread-2.0.so.0", "libglib2.0-0", "glib2"},
    {"libxcb.so.1", "libxcb1", "libxcb"},
    {"libmpi.so.40", "libopenmpi3", "openmpi"},
    {"libtbb.so.12", "libtbb12", "tbb"},
    {"libsndfile.so.1", "libsndfile1", "libsndfile"},
});

bool IsOfFfmpeg(const std::string& soname) {
  return Contains(
      Split("libavcodec libavdevice libavfilter libavformat libavutil libswresample libswscale",
            " "),
      LibraryStem(soname));
}

bool UsesRpm(const facts::Machine& machine) { return machine.package_manager() == "dnf"; }

// These two are in no toolkit, and have a build for each CUDA major under one soname.
std::string HowToGetCudnnOrNccl(const std::string& soname, uint32_t cuda_major,
                                const facts::Machine& machine) {
  const std::string major = cuda_major == 0 ? "X" : std::to_string(cuda_major);
  const std::string package = soname == "libnccl.so.2" ? PackageFor("libnccl2", "libnccl", machine)
                                                       : "libcudnn9-cuda-" + major;
  return Format("Install the wheel nvidia-{}-cu{}{}, or: {}", LibraryStem(soname).substr(3), major,
                cuda_major == 0 ? " for CUDA X" : "", InstallCommand({package}, machine));
}

}  // namespace

std::string InstallCommand(const Strings& packages, const facts::Machine& machine) {
  return Format("{} install {}", UsesRpm(machine) ? "dnf" : "apt-get", Join(packages, " "));
}

std::string PackageFor(const std::string& deb, const std::string& rpm,
                       const facts::Machine& machine) {
  return UsesRpm(machine) ? rpm : deb;
}

Strings ToolkitPackages(const Component& component, const std::string& version, bool rpm) {
  const Version number = Version::Of(version);
  const std::string suffix = version.empty() ? "X-Y" : Join(Split(version, "."), "-");
  Strings names;
  for (std::string stem : ContainingComponent(component, number[0]).packages) {
    // NVIDIA renamed this package in 13.3.
    if (stem == "cuda-cccl" && number >= Version::Of("13.3")) stem = "cccl";
    // CUPTI's one rpm has its headers too.
    if (rpm && stem == "cuda-cupti-dev") continue;
    // Where a deb ends in -dev, the rpm ends in -devel.
    names.push_back(Format("{}{}-{}", stem, rpm && stem.ends_with("-dev") ? "el" : "", suffix));
  }
  return names;
}

std::string DevelopmentPackage(const Component& component, const std::string& version,
                               const facts::Machine& machine) {
  const Strings names = ToolkitPackages(component, version, UsesRpm(machine));
  const auto development =
      std::ranges::find_if(names, [](auto& one) { return StrContains(one, "-dev"); });
  return development == names.end() ? names.front() : *development;
}

std::string ProjectOfLibrary(const std::string& soname) {
  return IsOfFfmpeg(soname) ? "FFmpeg" : soname.substr(0, soname.find('_'));
}

std::string HowToGetLibrary(const std::string& soname, uint32_t cuda_major,
                            const facts::Machine& machine) {
  if (IsOfFfmpeg(soname))
    return "Install FFmpeg's shared libraries: " + InstallCommand({"ffmpeg"}, machine);
  if (soname == "libcudnn.so.9" || soname == "libnccl.so.2")
    return HowToGetCudnnOrNccl(soname, cuda_major, machine);
  for (const SystemLibrary& library : kSystemLibraries) {
    if (soname == library.soname)
      return InstallCommand({PackageFor(library.deb, library.rpm, machine)}, machine);
  }
  const Component* component =
      soname.starts_with("libnvrtc") ? FindComponent("nvrtc") : ComponentWithLibrary(soname);
  if (component != nullptr) {
    uint32_t major = CudaMajorOf(soname) != 0 ? CudaMajorOf(soname) : cuda_major;
    // cuFFT's soname has been one behind CUDA's major since CUDA 11.
    if (soname.starts_with("libcufft.so.")) major = Version::Of(Split(soname, ".").back())[0] + 1;
    return Format(
        "Install the component {} of {}: the wheel {}{}, the package {}-{}-Y, or a playbook's "
        "toolkit with it under `libraries`.",
        component->name, major == 0 ? "the matching CUDA" : Format("CUDA {}", major),
        component->project, major != 0 && major < 13 ? Format("-cu{}", major) : "",
        component->packages.front(), major == 0 ? "X" : std::to_string(major));
  }
  return UsesRpm(machine)
             ? Format("dnf install '{}()(64bit)', if a repository has it.", soname)
             : Format("Install the package that has it: `apt-file search {}` names it.", soname);
}

}  // namespace gpuform::agent
