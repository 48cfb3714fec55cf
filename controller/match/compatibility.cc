#include "controller/match/compatibility.h"

#include <dlfcn.h>

#include "common/abi.h"
#include "common/catalogue.h"
#include "common/cuda_releases.h"

namespace gpuform::controller {
namespace {

// Up to this many compressed bytes are read for more detail after an incompatibility is known.
constexpr uint64_t kCheapReadBytes = 64 << 20;

// `patterns` are separated by spaces.
bool MatchesAnyGlob(const char* patterns, std::string_view text) {
  return Any(Split(patterns, " "),
             [&](const auto& one) { return GlobMatches(one, std::string(text)); });
}

bool IsSystemLibrary(std::string_view soname) {
  return MatchesAnyGlob(
      "libc.so* libm.so* libdl.so* librt.so* libpthread.so* libutil.so* ld-linux* "
      "libstdc++.so* libgcc_s.so* libgomp* libpython3* libcu* libnv* libnccl* libnpp*",
      soname);
}

// Whether a symbol comes from Python, CUDA, or the C and C++ libraries that this process has too.
bool IsSystemSymbol(std::string_view name) {
  return MatchesAnyGlob(
             "Py* _Py* cu[A-Z]* cuda[A-Z]* __cuda* cublas* cudnn* cufft* cupti* curand* cusolver* "
             "cusparse* nccl[A-Z]* nv[a-z]*[A-Z]* nvshmem* __nv* GOMP_* omp_*",
             name) ||
         dlsym(RTLD_DEFAULT, std::string(name).c_str()) != nullptr;
}

// The namespace of a C++ name, or the first word of a C name: "c10", "aoti".
std::string SymbolFamily(std::string_view name) {
  return name.starts_with("_Z") ? OuterScope(name) : std::string(name.substr(0, name.find('_', 1)));
}

uint64_t PackedSize(const WheelSymbols& wheel) {
  uint64_t bytes = 0;
  for (const WheelArchive::Member& library : wheel.libraries()) bytes += library.packed_size;
  return bytes;
}

// Resolves the imports of one of the consumer's libraries, as the loader would. Other libraries are
// read smallest first, and only while a symbol is unresolved, since reading may mean downloading.
class LinkSimulation {
 public:
  LinkSimulation(WheelSymbols& consumer, WheelSymbols& provider, const ElfFile& library,
                 std::string name)
      : consumer_(consumer), provider_(provider), library_(library), name_(std::move(name)) {
    for (const ElfSymbol& symbol : library.Imports()) {
      if (symbol.weak) continue;
      if (symbol.library.empty() ? !IsSystemSymbol(symbol.name)
                                 : provider.Find(symbol.library).has_value())
        unresolved_.push_back(symbol);
    }
    QueueDependencies(library);
  }

  // Returns the symbols that stay unresolved, and adds to `taken` those that the provider defines.
  // The first pass follows the library's dependencies, and the second tries every other library.
  StatusOr<std::vector<Incompatibility>> Run(std::set<std::string_view>& taken) {
    const bool linked =
        Any(library_.needed(), [&](const auto& one) { return provider_.Find(one).has_value(); });
    if (!linked) QueueAll(provider_);
    for (const bool last : {false, true}) {
      while (!unresolved_.empty() && !queue_.empty()) {
        const auto [size, of_provider, index] = *queue_.begin();
        // Skip the provider's largest library if the others show already that a signature has
        // changed.
        if (of_provider && size > kCheapReadBytes && index + 1 == provider_.libraries().size()) {
          if (auto changed = DescribeUnresolved(true); !changed.empty()) return changed;
        }
        queue_.erase(queue_.begin());
        RETURN_IF_ERROR(ResolveAgainst(of_provider, index, taken));
      }
      if (last) break;
      DropThirdPartySymbols(linked);
      if (!DescribeUnresolved(true).empty()) break;
      // Python code may have loaded any library of either wheel with RTLD_GLOBAL beforehand.
      QueueAll(provider_);
      QueueAll(consumer_);
    }
    return DescribeUnresolved(false);
  }

 private:
  void Queue(const WheelSymbols& wheel, size_t index) {
    const std::tuple entry(wheel.libraries()[index].packed_size, &wheel == &provider_, index);
    if (seen_.insert(entry).second) queue_.insert(entry);
  }

  void QueueAll(const WheelSymbols& wheel) {
    for (size_t i = 0; i < wheel.libraries().size(); ++i) Queue(wheel, i);
  }

  void QueueDependencies(const ElfFile& library) {
    for (const std::string& soname : library.needed()) {
      const WheelSymbols& wheel = consumer_.Find(soname) ? consumer_ : provider_;
      if (const auto index = wheel.Find(soname)) Queue(wheel, *index);
    }
  }

  Status ResolveAgainst(bool of_provider, size_t index, std::set<std::string_view>& taken) {
    ASSIGN_OR_RETURN(const ElfFile* other, (of_provider ? provider_ : consumer_).Load(index));
    if (other == nullptr) return OkStatus();
    if (of_provider) providers_.push_back(other);
    std::erase_if(unresolved_, [&](const ElfSymbol& symbol) {
      const bool defined = other->Defines(symbol);
      if (defined && of_provider) taken.insert(symbol.name);
      return defined;
    });
    QueueDependencies(*other);
    return OkStatus();
  }

  // Drops unresolved symbols that a third package may define: those of a family that the provider
  // does not export.
  void DropThirdPartySymbols(bool linked) {
    const bool needs_third_party = Any(library_.needed(), [&](const std::string& soname) {
      return !IsSystemLibrary(soname) && !consumer_.Find(soname) && !provider_.Find(soname);
    });
    if (unresolved_.empty() || (linked && !needs_third_party)) return;
    std::set<std::string> families;
    for (const ElfFile* library : providers_)
      library->ForEachExport(
          [&](const ElfSymbol& symbol) { families.insert(SymbolFamily(symbol.name)); });
    families.erase("");
    std::erase_if(unresolved_, [&](const ElfSymbol& symbol) {
      return symbol.library.empty() && !families.contains(SymbolFamily(symbol.name));
    });
  }

  // Describes each unresolved symbol, those with a similar one first. With `only_changed`, only
  // functions whose signature differs.
  std::vector<Incompatibility> DescribeUnresolved(bool only_changed) const {
    constexpr size_t kMaxExplained = 200;
    std::vector<Incompatibility> incompatibilities;
    for (size_t i = 0; i < unresolved_.size(); ++i) {
      Incompatibility incompatibility = {
          Name(FindingId::kAbiSymbol),
          Format("{} of {} cannot load with {}", name_, consumer_.Name(), provider_.Name()),
          Demangle(unresolved_[i].name)};
      const auto relative =
          i < kMaxExplained ? FindSimilarSymbol(unresolved_[i], providers_) : std::nullopt;
      // A similar operator or template proves nothing, since any library may add overloads of
      // those.
      if (only_changed &&
          (!relative || relative->kind > SimilarSymbol::Kind::kParameters ||
           MatchesAnyGlob("*operator* *<*",
                          incompatibility.needs.substr(0, incompatibility.needs.find('('))))) {
        continue;
      }
      if (relative)
        incompatibility = {incompatibility.id, incompatibility.summary, relative->needs,
                           relative->has, relative->difference};
      incompatibilities.push_back(incompatibility);
    }
    std::ranges::stable_sort(incompatibilities, {},
                             [](const Incompatibility& one) { return one.has.empty(); });
    return incompatibilities;
  }

  WheelSymbols& consumer_;
  WheelSymbols& provider_;
  const ElfFile& library_;
  const std::string name_;
  std::vector<ElfSymbol> unresolved_;
  std::vector<const ElfFile*> providers_;
  // The libraries left to read, and those ever queued: compressed size, whether it is the
  // provider's, and its index.
  std::set<std::tuple<uint64_t, bool, size_t>> queue_;
  std::set<std::tuple<uint64_t, bool, size_t>> seen_;
};

// Links each library of `consumer`. Those for another CUDA than `major` are skipped, since a wheel
// for several majors has a set of libraries for each.
StatusOr<Compatibility> LinkAll(WheelSymbols& consumer, WheelSymbols& provider, uint32_t major) {
  Compatibility fit;
  std::set<std::string_view> taken;
  for (size_t i = 0; i < consumer.libraries().size() && fit.incompatibilities.empty(); ++i) {
    ASSIGN_OR_RETURN(const ElfFile* library, consumer.Load(i));
    if (library == nullptr) continue;
    const std::set<uint32_t> majors = MajorsNeededBy(*library);
    if (major != 0 && !majors.empty() && !majors.contains(major)) continue;
    ASSIGN_OR_RETURN(
        fit.incompatibilities,
        LinkSimulation(consumer, provider, *library, consumer.libraries()[i].name).Run(taken));
  }
  fit.symbols = taken.size();
  return fit;
}

// Returns the wheel that needs a library of the other by name, or null.
StatusOr<WheelSymbols*> FindConsumer(WheelSymbols& a, WheelSymbols& b) {
  std::multimap<uint64_t, std::pair<WheelSymbols*, size_t>> libraries;
  for (WheelSymbols* wheel : {&a, &b}) {
    for (size_t i = 0; i < wheel->libraries().size(); ++i)
      libraries.emplace(wheel->libraries()[i].packed_size, std::pair(wheel, i));
  }
  for (const auto& [size, entry] : libraries) {
    WheelSymbols* wheel = entry.first;
    ASSIGN_OR_RETURN(const ElfFile* library, wheel->Load(entry.second));
    const auto from_other = [&](const std::string& soname) {
      return !wheel->Find(soname) && (wheel == &a ? b : a).Find(soname) &&
             !soname.starts_with("libgomp");
    };
    if (library != nullptr && Any(library->needed(), from_other)) return wheel;
  }
  return nullptr;
}

StatusOr<Compatibility> LinkEitherWay(WheelSymbols& fixed, WheelSymbols& candidate,
                                      uint32_t major) {
  ASSIGN_OR_RETURN(const WheelSymbols* consumer, FindConsumer(fixed, candidate));
  if (consumer == &candidate) return LinkAll(candidate, fixed, major);
  ASSIGN_OR_RETURN(Compatibility fit, LinkAll(fixed, candidate, major));
  if (consumer == &fixed || fit.symbols > 0 || !fit.incompatibilities.empty()) return fit;
  // The candidate may rely on the other wheel having been loaded first, without naming its library.
  return LinkAll(candidate, fixed, major);
}

std::string DescribeWheelBuild(const WheelSymbols& wheel, const CudaBuild& build) {
  return Format("{} is built {}", wheel.Name(),
                build.cpu_only ? "without CUDA" : "for CUDA " + build.cuda);
}

}  // namespace

StatusOr<Compatibility> CheckCompatibility(WheelSymbols& fixed, WheelSymbols& candidate,
                                           uint32_t major) {
  ASSIGN_OR_RETURN(CudaBuild fixed_build, fixed.Build(major));
  const auto hoped_major = [&](const CudaBuild& build) {
    return major != 0 || build.cuda.empty() ? major : *MajorsIn(build.cuda).begin();
  };
  ASSIGN_OR_RETURN(const CudaBuild candidate_build, candidate.Build(hoped_major(fixed_build)));
  ASSIGN_OR_RETURN(fixed_build, fixed.Build(hoped_major(candidate_build)));
  const auto supports = [](const CudaBuild& build, uint32_t one) {
    return !build.cpu_only && (build.cuda.empty() || MajorsIn(build.cuda).contains(one));
  };
  std::set<uint32_t> common_majors =
      major != 0 ? std::set{major} : MajorsIn(fixed_build.cuda + " " + candidate_build.cuda);
  const bool uses_cuda = !common_majors.empty();
  std::erase_if(common_majors, [&](uint32_t one) {
    return !supports(fixed_build, one) || !supports(candidate_build, one);
  });

  Compatibility fit;
  const bool mismatch = uses_cuda && common_majors.empty();
  if (!mismatch || PackedSize(fixed) + PackedSize(candidate) <= kCheapReadBytes) {
    ASSIGN_OR_RETURN(fit, LinkEitherWay(fixed, candidate,
                                        common_majors.size() == 1 ? *common_majors.begin() : 0));
  }
  fit.cuda = candidate_build.cuda;
  if (!mismatch) return fit;
  const std::string of_fixed = DescribeWheelBuild(fixed, fixed_build);
  const std::string of_candidate = DescribeWheelBuild(candidate, candidate_build);
  std::string summary = Format("{}, and {}", of_candidate, of_fixed);
  if (major != 0) {
    summary = Format("{}, and CUDA {} is asked for",
                     supports(fixed_build, major) ? of_candidate : of_fixed, major);
  }
  fit.incompatibilities.insert(fit.incompatibilities.begin(),
                               {Name(FindingId::kPythonCuda), summary});
  return fit;
}

}  // namespace gpuform::controller
