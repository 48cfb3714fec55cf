#include "agent/driver/naming.h"

#include <array>
#include <cstring>
#include <set>

#include "common/components.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// Branches have three digits, and none that runs CUDA 9 or later is older than this.
constexpr uint32_t kOldestBranch = 384;

// One repository's names for a driver that only computes. '#' stands for the branch, and a list has
// spaces between its names.
struct NamingScheme {
  bool is_rpm;
  const char* open_modules;
  const char* proprietary_modules;
  // The libraries, which must have the driver's version. The first tells which are on offer.
  const char* libraries;
  // nvidia-smi and the daemons, where they are packages of their own.
  const char* tools;
};

constexpr auto kNamingSchemes = std::to_array<NamingScheme>({
    // Ubuntu, and NVIDIA's repository for it up to branch 580.
    {false, "nvidia-dkms-#-open", "nvidia-dkms-#", "libnvidia-compute-#",
     "nvidia-utils-# nvidia-compute-utils-# nvidia-persistenced"},
    // Ubuntu's builds for servers.
    {false, "nvidia-dkms-#-server-open", "nvidia-dkms-#-server", "libnvidia-compute-#-server",
     "nvidia-utils-#-server nvidia-compute-utils-#-server"},
    // NVIDIA's repository for Ubuntu, from branch 590.
    {false, "nvidia-dkms-open", "nvidia-dkms", "libnvidia-compute", "nvidia-persistenced"},
    // NVIDIA's repository for Debian.
    {false, "nvidia-kernel-open-dkms", "nvidia-kernel-dkms", "nvidia-driver-cuda",
     "nvidia-persistenced"},
    // Debian.
    {false, "nvidia-open-kernel-dkms", "nvidia-kernel-dkms", "libcuda1 libnvidia-ml1",
     "nvidia-smi nvidia-persistenced"},
    // NVIDIA's repositories for Red Hat and its relatives.
    {true, "kmod-nvidia-open-dkms", "kmod-nvidia-latest-dkms", "nvidia-driver-cuda",
     "nvidia-persistenced"},
});

constexpr char kFabricManagers[] =
    "nvidia-fabricmanager-# nvidia-fabricmanager nvidia-fabric-manager";
constexpr char kNvlsm[] = "nvlsm";
// Fabric Manager's start script finds NVLSM's port with it.
constexpr char kInfinibandTools[] = "infiniband-diags";
constexpr char kMatchedHeaders[] = "kernel-devel-matched";
// Holds apt to one branch. It has a version of its own.
constexpr char kPinning[] = "nvidia-driver-pinning-#";
// Ubuntu's compiled and signed modules. The kernel's release or flavour follows.
constexpr char kPrecompiled[] = "linux-modules-nvidia-";

bool MatchesAny(const std::string& name, std::string_view patterns) {
  return Any(Split(patterns, " "), [&](auto& pattern) { return GlobMatches(pattern, name); });
}

bool IsBranch(const std::string& word) {
  return word.size() == 3 && ParseNumber(word).value_or(0) >= kOldestBranch;
}

std::string BranchOf(const DriverWish& wish) { return Version::Of(wish.version).Text(1); }

Strings WithBranch(std::string_view names, const DriverWish& wish) {
  Strings filled = Split(names, " ");
  for (std::string& name : filled) {
    if (const size_t mark = name.find('#'); mark != std::string::npos)
      name.replace(mark, 1, BranchOf(wish));
  }
  return filled;
}

// Splits "libcuda1:i386" or "nvidia-driver-libs.i686" before its architecture.
std::pair<std::string, std::string> SplitArchitecture(const std::string& name) {
  const size_t end = std::min({name.find(':'), name.find(".i686"), name.size()});
  return {name.substr(0, end), name.substr(end)};
}

bool IsFabricManager(const std::string& name) {
  return MatchesAny(name, "nvidia-fabric*manager nvidia-fabricmanager-[0-9]*");
}

bool IsPinning(const std::string& name) { return name.starts_with("nvidia-driver-pinning-"); }

// Whether the package stands for the open or for the proprietary modules, by depending on them.
bool HasFlavour(const std::string& name) {
  return MatchesAny(name,
                    "nvidia-open* cuda-drivers* nvidia-headless-* nvidia-driver-[0-9]* "
                    "nvidia-kernel-source* nvidia-open-kernel-*");
}

bool IsOpen(const std::string& name) { return Contains(Split(name, "-"), "open"); }

// Debian gives these tools versions of their own, and they work with any driver.
bool WorksWithAnyDriver(const std::string& name) {
  return MatchesAny(name,
                    "nvidia-modprobe nvidia-persistenced nvidia-settings nvidia-xconfig "
                    "libxnvctrl* nvidia-libXNVCtrl* nvidia-detect");
}

// The names that a package of another driver may have in the wished one, the likeliest first.
Strings SuccessorsOf(const std::string& package, const DriverWish& wish) {
  const auto [name, architecture] = SplitArchitecture(package);
  if (IsPinning(name)) return WithBranch(kPinning, wish);
  Strings renamed;
  Strings plain;
  for (const std::string& word : Split(name, "-")) {
    if (IsBranch(word)) {
      renamed.push_back(BranchOf(wish));
    } else if (!DriverVersionIn(word).empty()) {
      renamed.push_back(wish.version);
    } else if (word != "open" || !wish.proprietary || !HasFlavour(name)) {
      renamed.push_back(word);
      if (word != "server") plain.push_back(word);
    }
  }
  const bool becomes_open = HasFlavour(name) && !wish.proprietary && !IsOpen(name);
  const std::string end = (becomes_open ? "-open" : "") + architecture;
  Strings names = {Join(renamed, "-") + end};
  AddOnce(names, Join(plain, "-") + end);
  AddOnce(names, Format("{}-{}{}", Join(plain, "-"), BranchOf(wish), end));
  return names;
}

// The newest revision of the package at the driver's `version`. Empty if there is none.
std::string RevisionOf(const OfferedPackages& offered, const std::string& name,
                       const std::string& version) {
  std::string best;
  const auto found = offered.find(name);
  for (const std::string& one : found == offered.end() ? Strings() : found->second) {
    if (DriverVersionIn(one) == version && strverscmp(one.c_str(), best.c_str()) > 0) best = one;
  }
  return best;
}

// Ubuntu's compiled modules, if the host uses those: one package for each kernel, and the
// successors of the packages that follow a kernel's flavour.
Strings PrecompiledModules(const DriverWish& wish, const NamingScheme& scheme) {
  const std::string dkms =
      WithBranch(wish.proprietary ? scheme.proprietary_modules : scheme.open_modules, wish)[0];
  const bool has_them = Any(wish.installed, [](auto& one) {
    return one.first.starts_with(kPrecompiled) && IsTiedToDriver(one.first, one.second);
  });
  const std::string dkms_prefix = "nvidia-dkms-" + BranchOf(wish);
  if (!has_them || !dkms.starts_with(dkms_prefix)) return {};
  const std::string prefix = kPrecompiled + BranchOf(wish) + dkms.substr(dkms_prefix.size()) + "-";
  Strings names;
  for (const std::string& kernel : wish.kernels) names.push_back(prefix + kernel);
  return names;
}

// The scheme's modules and libraries at `version`. Empty unless all are on offer.
std::map<std::string, std::string> CoreOf(const NamingScheme& scheme, const DriverWish& wish,
                                          const std::string& version,
                                          const OfferedPackages& offered) {
  if (scheme.is_rpm != wish.is_rpm) return {};
  std::map<std::string, std::string> core;
  Strings versioned = WithBranch(scheme.libraries, wish);
  const Strings compiled = PrecompiledModules(wish, scheme);
  if (compiled.empty() || Any(compiled, [&](auto& name) { return !offered.contains(name); })) {
    versioned.push_back(
        WithBranch(wish.proprietary ? scheme.proprietary_modules : scheme.open_modules, wish)[0]);
  } else {
    for (const std::string& name : compiled) core[name] = "";
  }
  for (const std::string& name : versioned) {
    core[name] = RevisionOf(offered, name, version);
    if (core[name].empty()) return {};
  }
  return core;
}

// Of the schemes that offer the version, the one whose names the host has already. Null if none
// does.
const NamingScheme* ChooseScheme(const DriverWish& wish, const OfferedPackages& offered) {
  std::set<std::string> inherited;
  for (const auto& [name, version] : wish.installed) {
    if (IsTiedToDriver(name, version)) inherited.insert(SuccessorsOf(name, wish).front());
  }
  const NamingScheme* best = nullptr;
  ptrdiff_t most = -1;
  for (const NamingScheme& scheme : kNamingSchemes) {
    const auto core = CoreOf(scheme, wish, wish.version, offered);
    const ptrdiff_t shared =
        std::ranges::count_if(core, [&](auto& one) { return inherited.contains(one.first); });
    if (core.empty() || shared <= most) continue;
    best = &scheme;
    most = shared;
  }
  return best;
}

// Adds the first of `names` that is on offer at the driver's version, and says whether one is.
bool AddFirstOffered(const Strings& names, const DriverWish& wish, const OfferedPackages& offered,
                     DriverOrder& order) {
  for (const std::string& name : names) {
    const std::string revision = RevisionOf(offered, name, wish.version);
    if (revision.empty() && !(IsPinning(name) && offered.contains(name))) continue;
    order.installs[name] = revision;
    return true;
  }
  return false;
}

void AddTools(const NamingScheme& scheme, const DriverWish& wish, const OfferedPackages& offered,
              DriverOrder& order) {
  for (const std::string& tool : WithBranch(scheme.tools, wish)) {
    // Ubuntu's nvidia-compute-utils holds the daemon too.
    const bool is_included = tool == "nvidia-persistenced" && Any(order.installs, [](auto& one) {
                               return one.first.starts_with("nvidia-compute-utils");
                             });
    if (is_included || AddFirstOffered({tool}, wish, offered, order)) continue;
    if (WorksWithAnyDriver(tool) && offered.contains(tool) && !wish.installed.contains(tool))
      order.installs[tool] = "";
  }
}

bool WantsFabricManager(const DriverWish& wish) {
  return wish.needs_fabric_manager ||
         Any(wish.installed, [](auto& one) { return IsFabricManager(one.first); });
}

Status AddFabric(const DriverWish& wish, const OfferedPackages& offered, DriverOrder& order) {
  if (WantsFabricManager(wish)) {
    Strings names = WithBranch(kFabricManagers, wish);
    // From 580 on, the names with a branch or a second hyphen only lead to this one.
    if (Version::Of(wish.version)[0] >= 580) std::swap(names[0], names[1]);
    if (!AddFirstOffered(names, wish, offered, order)) {
      return Refused("the node needs Fabric Manager, and its repositories have none for driver {}",
                     wish.version)
          .Id(FindingId::kDriverUnavailable);
    }
  }
  if (!wish.needs_nvlsm || wish.installed.contains(kNvlsm)) return OkStatus();
  if (!offered.contains(kNvlsm)) {
    return Refused("the node's NVSwitches need {}, and its repositories lack it", kNvlsm)
        .Id(FindingId::kDriverUnavailable);
  }
  order.installs[kNvlsm] = "";
  if (offered.contains(kInfinibandTools) && !wish.installed.contains(kInfinibandTools))
    order.installs[kInfinibandTools] = "";
  return OkStatus();
}

// Whether an installed package of the driver is right for the wished one as it is.
bool CanStay(const std::string& name, const std::string& version, const DriverWish& wish) {
  if (IsPinning(name)) {
    const std::string pinned = name.substr(name.rfind('-') + 1);
    return pinned == BranchOf(wish) || pinned == wish.version;
  }
  if ((HoldsModules(name) || HasFlavour(name)) && IsOpen(name) == wish.proprietary) return false;
  if (const std::string own = DriverVersionIn(version); !own.empty()) return own == wish.version;
  return Contains(Split(name, "-"), BranchOf(wish));
}

// Ubuntu's package that brings the compiled modules for each new kernel of a flavour.
bool FollowsKernelFlavour(const std::string& name) {
  return name.starts_with(kPrecompiled) && !GlobMatches("*-[0-9].[0-9]*.[0-9]*-*", name);
}

// "linux-modules-nvidia-580-server-open-", of a name that goes on with a kernel or its flavour.
std::string PrecompiledPrefixOf(const std::string& name) {
  size_t end = name.find('-', std::strlen(kPrecompiled)) + 1;
  for (const std::string_view word : {"server-", "open-"}) {
    if (name.substr(end).starts_with(word)) end += word.size();
  }
  return name.substr(0, end);
}

// On Red Hat, dkms needs this package, whose newest version would bring a new kernel.
void AddMatchedHeaders(const DriverWish& wish, const OfferedPackages& offered, DriverOrder& order) {
  if (!offered.contains(kMatchedHeaders) || wish.installed.contains(kMatchedHeaders)) return;
  for (const std::string& kernel : wish.kernels) {
    const std::string release = kernel.substr(0, kernel.rfind('.'));
    if (Contains(offered.at(kMatchedHeaders), release)) order.installs[kMatchedHeaders] = release;
  }
}

// Ubuntu's archive and NVIDIA's repository have packages of the same names and versions, which are
// split differently and cannot be mixed. Only the archive's revisions name Ubuntu's release.
bool IsFromUbuntusArchive(const std::string& version) {
  return GlobMatches("*ubuntu*[.~][0-9][0-9].[01][04]*", version);
}

// Leaves only one of those two origins. Fabric Manager works with either, and stays if it has only
// the other.
OfferedPackages FromOneOrigin(OfferedPackages offered, bool from_archive) {
  for (auto& [name, versions] : offered) {
    Strings own = versions;
    std::erase_if(own, [&](auto& one) {
      return !DriverVersionIn(one).empty() && IsFromUbuntusArchive(one) != from_archive;
    });
    if (!own.empty() || !IsFabricManager(name)) versions = own;
  }
  std::erase_if(offered, [](auto& one) { return one.second.empty(); });
  return offered;
}

void ReplaceInstalled(const DriverWish& wish, const OfferedPackages& offered, DriverOrder& order) {
  const bool is_precompiled =
      Any(order.installs, [](auto& one) { return one.first.starts_with(kPrecompiled); });
  for (const auto& [name, version] : wish.installed) {
    if (!IsTiedToDriver(name, version) || CanStay(name, version, wish)) continue;
    const Strings successors = SuccessorsOf(name, wish);
    if (is_precompiled && FollowsKernelFlavour(name) && offered.contains(successors[0])) {
      order.installs[successors[0]] = "";
    } else if (!HoldsModules(name) && !IsFabricManager(name)) {
      AddFirstOffered(successors, wish, offered, order);
    }
    if (!WorksWithAnyDriver(name)) order.removals.push_back(name);
  }
  std::erase_if(order.removals, [&](auto& name) { return order.installs.contains(name); });
}

}  // namespace

std::string DriverVersionIn(const std::string& package_version) {
  const std::string upstream = package_version.substr(package_version.find(':') + 1);
  const std::string numbers = upstream.substr(0, upstream.find_first_not_of("0123456789."));
  const Version version = Version::Of(numbers);
  return version.size() > 1 && IsBranch(version.Text(1)) ? numbers : "";
}

bool GoesWithDriver(const std::string& name) {
  // Ubuntu has a flavour of kernel that is called nvidia.
  if (name.starts_with("linux-"))
    return MatchesAny(
        name, "linux-modules-nvidia-[0-9]* linux-objects-nvidia-[0-9]* linux-signatures-nvidia-*");
  if (MatchesAny(name, "nvidia-driver-local-repo-* nvidia-vgpu-*")) return false;
  return IsDriverPackage(name) ||
         MatchesAny(
             name,
             "libcudadebugger1* libnvcuvid1* libnvoptix1* libnvsdm* libxnvctrl* lib*-nvidia[0-9]*");
}

bool IsTiedToDriver(const std::string& name, const std::string& version) {
  return GoesWithDriver(name) && (!DriverVersionIn(version).empty() || IsPinning(name) ||
                                  Any(Split(SplitArchitecture(name).first, "-"), IsBranch));
}

bool HoldsModules(const std::string& name) {
  return MatchesAny(name,
                    "nvidia-dkms* nvidia-kernel*-dkms nvidia-open-kernel-dkms kmod-nvidia* "
                    "linux-modules-nvidia-[0-9]* linux-objects-nvidia-[0-9]*");
}

bool HoldsLibcuda(const std::string& name) {
  return MatchesAny(name, "libnvidia-compute* libcuda1 nvidia-driver-cuda*");
}

Strings CandidatePackages(const DriverWish& wish) {
  Strings names = WithBranch(
      Format("{} {} {} {}", kFabricManagers, kNvlsm, kInfinibandTools, kMatchedHeaders), wish);
  for (const NamingScheme& scheme : kNamingSchemes) {
    if (scheme.is_rpm != wish.is_rpm) continue;
    const char* modules = wish.proprietary ? scheme.proprietary_modules : scheme.open_modules;
    for (const char* list : {modules, scheme.libraries, scheme.tools}) {
      for (const std::string& name : WithBranch(list, wish)) AddOnce(names, name);
    }
    for (const std::string& name : PrecompiledModules(wish, scheme)) AddOnce(names, name);
  }
  for (const auto& [name, version] : wish.installed) {
    if (!IsTiedToDriver(name, version)) continue;
    for (const std::string& successor : SuccessorsOf(name, wish)) AddOnce(names, successor);
  }
  return names;
}

Strings OfferedDrivers(const DriverWish& wish, const OfferedPackages& offered) {
  Strings versions;
  for (const NamingScheme& scheme : kNamingSchemes) {
    const auto found = offered.find(WithBranch(scheme.libraries, wish)[0]);
    for (const std::string& one : found == offered.end() ? Strings() : found->second) {
      DriverWish exact = wish;
      exact.version = DriverVersionIn(one);
      const bool fits = Version::Of(exact.version).StartsWith(Version::Of(wish.version));
      if (fits && ChooseDriverPackages(exact, offered).ok()) AddOnce(versions, exact.version);
    }
  }
  std::ranges::sort(versions, std::greater(), Version::Of);
  return versions;
}

StatusOr<DriverOrder> ChooseDriverPackages(const DriverWish& wish, const OfferedPackages& offered) {
  // What is installed need not be in a repository any more.
  OfferedPackages usable = offered;
  for (const auto& [name, version] : wish.installed) {
    if (IsTiedToDriver(name, version) && DriverVersionIn(version) == wish.version)
      usable[name] = {version};
  }
  bool from_archive = Any(wish.installed, [](auto& one) {
    return HoldsLibcuda(one.first) && IsFromUbuntusArchive(one.second);
  });
  if (ChooseScheme(wish, FromOneOrigin(usable, from_archive)) == nullptr)
    from_archive = !from_archive;
  usable = FromOneOrigin(std::move(usable), from_archive);
  const NamingScheme* scheme = ChooseScheme(wish, usable);
  if (scheme == nullptr) {
    return Refused("the node's repositories have no driver {} with the {} kernel modules",
                   wish.version, wish.proprietary ? "proprietary" : "open")
        .Id(FindingId::kDriverUnavailable);
  }
  DriverOrder order = {.installs = CoreOf(*scheme, wish, wish.version, usable)};
  AddTools(*scheme, wish, usable, order);
  RETURN_IF_ERROR(AddFabric(wish, usable, order));
  ReplaceInstalled(wish, usable, order);
  AddMatchedHeaders(wish, usable, order);
  return order;
}

Strings KernelsToHold(const Strings& driver_packages) {
  Strings names;
  for (const std::string& package : driver_packages) {
    if (!FollowsKernelFlavour(package)) continue;
    names.push_back("linux-image-" + package.substr(PrecompiledPrefixOf(package).size()));
  }
  return names;
}

std::string PrecompiledModulesFor(const Strings& driver_packages, const std::string& kernel) {
  for (const std::string& package : driver_packages) {
    if (package.starts_with(kPrecompiled)) return PrecompiledPrefixOf(package) + kernel;
  }
  return "";
}

bool IsDriverInstalled(const DriverWish& wish) {
  const auto has = [&](auto predicate) {
    return Any(wish.installed, [&](auto& one) {
      return IsTiedToDriver(one.first, one.second) && predicate(one.first, one.second);
    });
  };
  const auto is_library = [&](auto& name, auto& version) {
    return DriverVersionIn(version) == wish.version && HoldsLibcuda(name);
  };
  const auto is_of_another = [&](auto& name, auto& version) {
    return !WorksWithAnyDriver(name) && !CanStay(name, version, wish);
  };
  return has([](auto& name, auto&) { return HoldsModules(name); }) && has(is_library) &&
         !has(is_of_another) && (!wish.needs_nvlsm || wish.installed.contains(kNvlsm)) &&
         (!wish.needs_fabric_manager ||
          has([](auto& name, auto&) { return IsFabricManager(name); }));
}

}  // namespace gpuform::agent
