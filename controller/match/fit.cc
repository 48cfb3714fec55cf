#include "controller/match/fit.h"

#include <dlfcn.h>

#include "common/abi.h"
#include "common/cuda_releases.h"

namespace gpuform::controller {
namespace {

// Packed bytes that are worth reading for a second reason when there is one already.
constexpr uint64_t kCheap = 64 << 20;

bool Among(const char* patterns, std::string_view text) {
  return Any(Split(patterns, " "),
             [&](const auto& one) { return GlobMatches(one, std::string(text)); });
}

bool IsSystemLibrary(std::string_view soname) {
  return Among(
      "libc.so* libm.so* libdl.so* librt.so* libpthread.so* libutil.so* ld-linux* "
      "libstdc++.so* libgcc_s.so* libgomp* libpython3* libcu* libnv* libnccl* libnpp*",
      soname);
}

// The interpreter's, CUDA's, or one that this very process has from the C and C++ libraries.
bool IsSystemSymbol(std::string_view name) {
  return Among(
             "Py* _Py* cu[A-Z]* cuda[A-Z]* __cuda* cublas* cudnn* cufft* cupti* curand* cusolver* "
             "cusparse* nccl[A-Z]* nv[a-z]*[A-Z]* nvshmem* __nv* GOMP_* omp_*",
             name) ||
         dlsym(RTLD_DEFAULT, std::string(name).c_str()) != nullptr;
}

// The namespace of a C++ name, or the first word of a C name: "c10", "aoti".
std::string Family(std::string_view name) {
  return name.starts_with("_Z") ? OuterScope(name) : std::string(name.substr(0, name.find('_', 1)));
}

uint64_t PackedSize(const WheelSymbols& wheel) {
  uint64_t bytes = 0;
  for (const WheelArchive::Member& library : wheel.libraries()) bytes += library.packed_size;
  return bytes;
}

// One library of the consumer, linked as the loader would. Other libraries are read smallest
// first, and only while a symbol is still wanted.
class Link {
 public:
  Link(WheelSymbols& consumer, WheelSymbols& provider, const ElfFile& library, std::string name)
      : consumer_(consumer), provider_(provider), library_(library), name_(std::move(name)) {
    for (const ElfSymbol& symbol : library.Imports()) {
      if (symbol.weak) continue;
      if (symbol.library.empty() ? !IsSystemSymbol(symbol.name)
                                 : provider.Find(symbol.library).has_value())
        wanted_.push_back(symbol);
    }
    Follow(library);
  }

  // Adds to `taken` the symbols that the provider gave.
  StatusOr<std::vector<Misfit>> Run(std::set<std::string_view>& taken) {
    const bool linked =
        Any(library_.needed(), [&](const auto& one) { return provider_.Find(one).has_value(); });
    if (!linked) QueueAll(provider_);
    for (const bool last : {false, true}) {
      while (!wanted_.empty() && !queue_.empty()) {
        const auto [size, of_provider, index] = *queue_.begin();
        // The largest is left unread if the others show already that a function has changed.
        if (of_provider && size > kCheap && index + 1 == provider_.libraries().size()) {
          if (auto changed = Explain(true); !changed.empty()) return changed;
        }
        queue_.erase(queue_.begin());
        RETURN_IF_ERROR(Read(of_provider, index, taken));
      }
      if (last) break;
      KeepProvidersOwn(linked);
      if (!Explain(true).empty()) break;
      // Python may load any of them globally first.
      QueueAll(provider_);
      QueueAll(consumer_);
    }
    return Explain(false);
  }

 private:
  void Queue(const WheelSymbols& wheel, size_t index) {
    const std::tuple entry(wheel.libraries()[index].packed_size, &wheel == &provider_, index);
    if (seen_.insert(entry).second) queue_.insert(entry);
  }

  void QueueAll(const WheelSymbols& wheel) {
    for (size_t i = 0; i < wheel.libraries().size(); ++i) Queue(wheel, i);
  }

  void Follow(const ElfFile& library) {
    for (const std::string& soname : library.needed()) {
      const WheelSymbols& wheel = consumer_.Find(soname) ? consumer_ : provider_;
      if (const auto index = wheel.Find(soname)) Queue(wheel, *index);
    }
  }

  Status Read(bool of_provider, size_t index, std::set<std::string_view>& taken) {
    ASSIGN_OR_RETURN(const ElfFile* other, (of_provider ? provider_ : consumer_).Load(index));
    if (other == nullptr) return OkStatus();
    if (of_provider) providers_.push_back(other);
    std::erase_if(wanted_, [&](const ElfSymbol& symbol) {
      const bool defined = other->Defines(symbol);
      if (defined && of_provider) taken.insert(symbol.name);
      return defined;
    });
    Follow(*other);
    return OkStatus();
  }

  // Drops the symbols that some third package may give.
  void KeepProvidersOwn(bool linked) {
    const bool third = Any(library_.needed(), [&](const std::string& soname) {
      return !IsSystemLibrary(soname) && !consumer_.Find(soname) && !provider_.Find(soname);
    });
    if (wanted_.empty() || (linked && !third)) return;
    std::set<std::string> families;
    for (const ElfFile* library : providers_)
      library->ForEachExport(
          [&](const ElfSymbol& symbol) { families.insert(Family(symbol.name)); });
    families.erase("");
    std::erase_if(wanted_, [&](const ElfSymbol& symbol) {
      return symbol.library.empty() && !families.contains(Family(symbol.name));
    });
  }

  // Those with a relative first. With `only_changed`, just the functions whose signature differs.
  std::vector<Misfit> Explain(bool only_changed) const {
    constexpr size_t kMaxExplained = 200;
    std::vector<Misfit> misfits;
    for (size_t i = 0; i < wanted_.size(); ++i) {
      Misfit misfit = {
          "abi.symbol",
          Format("{} of {} cannot load with {}", name_, consumer_.Name(), provider_.Name()),
          Demangle(wanted_[i].name)};
      const auto relative =
          i < kMaxExplained ? NearestRelative(wanted_[i], providers_) : std::nullopt;
      // Operators and templates have their overloads in any library.
      if (only_changed &&
          (!relative || relative->kind > Relative::Kind::kParameters ||
           Among("*operator* *<*", misfit.needs.substr(0, misfit.needs.find('('))))) {
        continue;
      }
      if (relative)
        misfit = {misfit.id, misfit.summary, relative->needs, relative->has, relative->difference};
      misfits.push_back(misfit);
    }
    std::ranges::stable_sort(misfits, {}, [](const Misfit& one) { return one.has.empty(); });
    return misfits;
  }

  WheelSymbols& consumer_;
  WheelSymbols& provider_;
  const ElfFile& library_;
  const std::string name_;
  std::vector<ElfSymbol> wanted_;
  std::vector<const ElfFile*> providers_;
  // Packed size, whether it is the provider's, and index.
  std::set<std::tuple<uint64_t, bool, size_t>> queue_;
  std::set<std::tuple<uint64_t, bool, size_t>> seen_;
};

// Libraries for a CUDA major other than `major` are left out: their wheel has others beside them.
StatusOr<Fit> LinkAll(WheelSymbols& consumer, WheelSymbols& provider, uint32_t major) {
  Fit fit;
  std::set<std::string_view> taken;
  for (size_t i = 0; i < consumer.libraries().size() && fit.misfits.empty(); ++i) {
    ASSIGN_OR_RETURN(const ElfFile* library, consumer.Load(i));
    if (library == nullptr) continue;
    const std::set<uint32_t> majors = MajorsNeededBy(*library);
    if (major != 0 && !majors.empty() && !majors.contains(major)) continue;
    ASSIGN_OR_RETURN(fit.misfits,
                     Link(consumer, provider, *library, consumer.libraries()[i].name).Run(taken));
  }
  fit.symbols = taken.size();
  return fit;
}

// The one that names a library of the other, or null.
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

StatusOr<Fit> LinkEitherWay(WheelSymbols& fixed, WheelSymbols& candidate, uint32_t major) {
  ASSIGN_OR_RETURN(const WheelSymbols* consumer, FindConsumer(fixed, candidate));
  if (consumer == &candidate) return LinkAll(candidate, fixed, major);
  ASSIGN_OR_RETURN(Fit fit, LinkAll(fixed, candidate, major));
  if (consumer == &fixed || fit.symbols > 0 || !fit.misfits.empty()) return fit;
  // It may count on the other's having been loaded, without naming it.
  return LinkAll(candidate, fixed, major);
}

std::string Built(const WheelSymbols& wheel, const CudaBuild& build) {
  return Format("{} is built {}", wheel.Name(),
                build.cpu_only ? "without CUDA" : "for CUDA " + build.cuda);
}

}  // namespace

StatusOr<Fit> Judge(WheelSymbols& fixed, WheelSymbols& candidate, uint32_t major) {
  ASSIGN_OR_RETURN(CudaBuild ours, fixed.Build(major));
  const auto first = [&](const CudaBuild& build) {
    return major != 0 || build.cuda.empty() ? major : *MajorsIn(build.cuda).begin();
  };
  ASSIGN_OR_RETURN(const CudaBuild theirs, candidate.Build(first(ours)));
  ASSIGN_OR_RETURN(ours, fixed.Build(first(theirs)));
  const auto serves = [](const CudaBuild& build, uint32_t one) {
    return !build.cpu_only && (build.cuda.empty() || MajorsIn(build.cuda).contains(one));
  };
  std::set<uint32_t> shared =
      major != 0 ? std::set{major} : MajorsIn(ours.cuda + " " + theirs.cuda);
  const bool any = !shared.empty();
  std::erase_if(shared, [&](uint32_t one) { return !serves(ours, one) || !serves(theirs, one); });

  Fit fit;
  const bool mismatch = any && shared.empty();
  if (!mismatch || PackedSize(fixed) + PackedSize(candidate) <= kCheap) {
    ASSIGN_OR_RETURN(fit,
                     LinkEitherWay(fixed, candidate, shared.size() == 1 ? *shared.begin() : 0));
  }
  fit.cuda = theirs.cuda;
  if (!mismatch) return fit;
  const std::string summary =
      major == 0
          ? Built(candidate, theirs) + ", and " + Built(fixed, ours)
          : Format("{}, and CUDA {} is asked for",
                   serves(ours, major) ? Built(candidate, theirs) : Built(fixed, ours), major);
  fit.misfits.insert(fit.misfits.begin(), {"python.cuda", summary});
  return fit;
}

}  // namespace gpuform::controller
