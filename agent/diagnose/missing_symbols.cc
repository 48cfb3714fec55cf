// abi.symbol, abi.version, and loader.shadowed where another copy has what is missing.
#include "agent/diagnose/examination.h"
#include "common/abi.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using Kind = LoadFault::Kind;
using Role = Attempt::Role;

// Each costs a pass over every export in scope.
constexpr size_t kMaxInvestigated = 12;

bool IsTorchSymbol(std::string_view name) {
  return Contains(Strings{"c10", "at", "torch", "caffe2", "c10d"}, OuterScope(name)) ||
         name.starts_with("aoti_torch_") || name.starts_with("torch_");
}

std::string Wanted(const LoadFault& fault) {
  if (fault.kind == Kind::kVersion) return Format("version {}", fault.symbol.version);
  return Demangle(fault.symbol.name) +
         (fault.symbol.version.empty() ? "" : Format("@{}", fault.symbol.version));
}

// "GLIBC_" for GLIBC_2.38.
std::string_view SeriesOf(std::string_view version) {
  return version.substr(0, version.find_last_not_of("0123456789.") + 1);
}
Version NumberOf(std::string_view version) {
  return Version::Of(version.substr(SeriesOf(version).size()));
}

class Detective {
 public:
  Detective(Examination& exam, const Attempt& attempt)
      : exam_(exam), attempt_(attempt), scope_(attempt.image.Scope(attempt.load)) {}

  void Run() {
    std::map<int, std::vector<const LoadFault*>> symbols;
    std::map<std::tuple<int, int, std::string_view>, const LoadFault*> versions;
    for (const LoadFault& fault : attempt_.load.faults) {
      if (fault.kind == Kind::kSymbol) symbols[fault.asker].push_back(&fault);
      if (fault.kind != Kind::kVersion) continue;
      const LoadFault*& newest =
          versions[{fault.asker, fault.provider, SeriesOf(fault.symbol.version)}];
      if (newest == nullptr || NumberOf(newest->symbol.version) < NumberOf(fault.symbol.version))
        newest = &fault;
    }
    for (const auto& [key, fault] : versions) {
      if (!ReportShadowing(*fault, {fault->provider})) ReportVersion(*fault);
    }
    for (auto& [asker, faults] : symbols) Symbols(asker, faults);
  }

 private:
  const LoadedFile& File(int index) const { return attempt_.File(index); }
  bool IsPlugIn() const { return attempt_.role == Role::kPlugIn && !attempt_.links_torch; }

  bool ReportShadowing(const LoadFault& fault, const std::vector<int>& suspects) {
    for (const int suspect : suspects) {
      const LoadedFile& picked = File(suspect);
      if (suspect == fault.asker || picked.names.empty() || picked.route == Route::kStandIn)
        continue;
      const std::string name =
          picked.binary->elf.soname().empty() || !StrContains(picked.names[0], "/")
              ? BaseName(picked.names[0])
              : picked.binary->elf.soname();
      Strings others;
      for (const LoadedFile& other :
           exam_.model.Search(name, attempt_.image.files(), fault.asker, false))
        others.push_back(other.path);
      // Another C library cannot be swapped in.
      for (const std::string& copy :
           fault.symbol.version.starts_with("GLIBC_") ? Strings() : exam_.copies.Of(name))
        others.push_back(copy);
      for (const std::string& other : others) {
        const Binary* binary = exam_.model.Read(other).value_or(nullptr);
        if (binary == nullptr || binary == picked.binary) continue;
        if (fault.kind == Kind::kVersion ? !Contains(binary->elf.versions(), fault.symbol.version)
                                         : !binary->elf.Defines(fault.symbol))
          continue;
        v1::Finding& finding = exam_.notes.Add(
            kError, "loader.shadowed", name, Format("an unfit copy of {} hides a good one", name),
            Format("{}, so it wins. It lacks {}, which {} needs.", WhyPicked(exam_, picked),
                   Wanted(fault), BaseName(File(fault.asker).path)),
            HowToUnpick(exam_, picked, other));
        if (finding.details().empty()) {
          AddDetail(finding, "wins", picked.path);
          AddDetail(finding, "good", RealPath(Parent(other)).value_or("") + "/" + BaseName(other));
        }
        return true;
      }
    }
    return false;
  }

  void ReportVersion(const LoadFault& fault) {
    const LoadedFile& picked = File(fault.provider);
    const std::string& soname = picked.binary->elf.soname();
    const std::string_view needed = fault.symbol.version;
    // That is reported as the wrong file that it is.
    if (!soname.empty() && soname != fault.library &&
        LibraryStem(soname) == LibraryStem(fault.library))
      return;
    std::string_view newest;
    for (const std::string_view version : picked.binary->elf.versions()) {
      if (SeriesOf(version) == SeriesOf(needed) && NumberOf(version) >= NumberOf(newest))
        newest = version;
    }
    const std::string owner = exam_.Owner(File(fault.asker).path);
    const bool is_glibc = needed.starts_with("GLIBC_");
    v1::Finding& finding = exam_.notes.Add(
        IsPlugIn() && !IsCudaLibrary(BaseName(attempt_.root)) ? kWarning : kError, "abi.version",
        picked.path, Format("{} needs a newer {} than it gets", owner, fault.library),
        Format("{}, and no other copy has that version.", WhyPicked(exam_, picked)),
        is_glibc ? Format("Use a build of {} for glibc {}, or a newer distribution. Never replace "
                          "glibc by hand.",
                          owner, exam_.machine.glibc())
                 : Format("Install a newer {}, or an older build of {}.", fault.library, owner));
    if (finding.details_size() > 4) return;
    AddDetail(finding, "needs", Format("{}, in {}", needed, File(fault.asker).path));
    AddDetail(finding, "has",
              Format("{}, in {}", newest.empty() ? "no such version" : Format("up to {}", newest),
                     picked.path));
  }

  // A library of the environment that has the symbol, though it is not in scope.
  std::string FindElsewhere(const ElfSymbol& symbol) {
    const uint32_t hash = ElfFile::HashOf(symbol.name);
    for (const auto& [path, owner] : exam_.python.libraries) {
      const Binary* binary = exam_.model.Read(path).value_or(nullptr);
      // Extensions export copies of inline functions, which help no one.
      const bool could_serve = !IsTorchSymbol(symbol.name) || IsTorchLibrary(BaseName(path));
      if (binary != nullptr && could_serve && binary->elf.Defines(symbol, hash)) return path;
    }
    return "";
  }

  bool IsExcused(const LoadFault& fault) {
    const ElfSymbol& symbol = fault.symbol;
    const bool of_torch = IsTorchSymbol(symbol.name) && attempt_.image.Find("libc10.so") >= 0 &&
                          !Any(File(fault.asker).binary->elf.needed(), [&](auto& name) {
                            return IsTorchLibrary(name) && attempt_.image.Find(name) < 0;
                          });
    const bool has_home = !symbol.library.empty() && attempt_.image.Find(symbol.library) >= 0;
    // It may be in the library that is missing, or in whatever opens a plug-in.
    const bool may_be_elsewhere = attempt_.load.has_gap || attempt_.role == Role::kPlugIn;
    if (may_be_elsewhere && !of_torch && !has_home) {
      const bool is_cpp = symbol.name.starts_with("_Z") && attempt_.role != Role::kPlugIn;
      const auto relative =
          is_cpp && ++investigated_ < kMaxInvestigated * 4 ? Nearest(fault) : std::nullopt;
      return !relative || relative->kind > Relative::Kind::kParameters;
    }
    if (attempt_.role == Role::kRequired && exam_.subject.elves().empty()) return false;
    const std::string provider = of_torch && attempt_.links_torch ? "" : FindElsewhere(symbol);
    if (provider.empty()) return false;
    const std::string& asker = File(fault.asker).path;
    return exam_.sources.OpensGlobally(asker) ||
           (exam_.sources.OpensGlobally(provider) &&
            exam_.sources.Opens(provider, BaseName(provider)));
  }

  std::optional<Relative> Nearest(const LoadFault& fault) const {
    std::vector<const ElfFile*> providers;
    std::vector<int> others = scope_;
    std::erase(others, fault.asker);
    for (const int index : others) providers.push_back(&File(index).binary->elf);
    auto relative = NearestRelative(fault.symbol, providers);
    if (relative) relative->provider = others[relative->provider];
    return relative;
  }

  // A function of the driver's API that this driver does not have.
  bool ReportDriver(const LoadFault& fault) {
    const int driver = attempt_.image.Find("libcuda.so.1");
    if (driver < 0 || !GlobMatches("cu[A-Z]*", std::string(fault.symbol.name))) return false;
    const std::string& file = File(fault.asker).path;
    v1::Finding& finding = exam_.notes.Add(
        IsPlugIn() ? kWarning : kError, "driver.old", File(driver).path,
        Format("{} needs a newer driver", exam_.Owner(file)),
        Format("{}, which lacks {}.", WhyPicked(exam_, File(driver)), fault.symbol.name),
        "Use a build for an older CUDA. Or drain the host, upgrade the driver and reboot.");
    if (finding.details().empty()) AddDetail(finding, "file", file);
    return true;
  }

  void Symbols(int asker, std::vector<const LoadFault*>& faults) {
    if (faults.size() <= kMaxInvestigated || !attempt_.load.has_gap) {
      if (ReportShadowing(*faults[0], attempt_.load.closure)) return;
    }
    std::erase_if(
        faults, [&](const LoadFault* fault) { return IsExcused(*fault) || ReportDriver(*fault); });
    if (faults.empty() || ReportShadowing(*faults[0], attempt_.load.closure)) return;
    const LoadFault* shown = faults[0];
    std::optional<Relative> relative;
    for (size_t i = 0; i < std::min(faults.size(), kMaxInvestigated); ++i) {
      const auto other = Nearest(*faults[i]);
      if (!other || (relative && relative->kind <= other->kind)) continue;
      relative = other;
      shown = faults[i];
    }
    ReportSymbol(File(asker).path, *shown, relative, faults.size() - 1);
  }

  void ReportSymbol(const std::string& file, const LoadFault& fault,
                    const std::optional<Relative>& relative, size_t more) {
    const int home = relative                           ? static_cast<int>(relative->provider)
                     : IsTorchSymbol(fault.symbol.name) ? attempt_.image.Find("libc10.so")
                     : fault.symbol.library.empty()     ? -1
                                                        : attempt_.image.Find(fault.symbol.library);
    const Distribution* owner = exam_.python.OwnerOf(file);
    const Distribution* provider = home < 0 ? nullptr : exam_.python.OwnerOf(File(home).path);
    const std::string summary =
        Format("{} cannot load{}", exam_.Owner(file),
               home < 0 ? ": a symbol is missing" : " with " + exam_.Owner(File(home).path));
    for (v1::Finding& known : *exam_.notes.report().mutable_findings()) {
      if (known.id() != "abi.symbol" || known.summary() != Printable(summary)) continue;
      if (known.subject() != Printable(file) && known.details_size() < 6)
        AddDetail(known, "also", file);
      return;
    }
    const std::string other = provider != nullptr ? provider->name
                              : home < 0          ? "library"
                                                  : BaseName(File(home).path);
    const std::string elsewhere = relative ? "" : FindElsewhere(fault.symbol);
    std::string cause =
        relative ? Format("{}. It was built against another {}.", relative->difference, other)
        : !elsewhere.empty()
            ? Format("{} has it, but nothing links that file or loads it globally first.",
                     elsewhere)
            : Format("No library has this symbol or one like it: it was built against another {}.",
                     other);
    if (more > 0) cause += Format("\nIt lacks {} too.", Count(more, "other symbol"));
    if (StrContains(file, ".abi3.") && home >= 0)
      cause += Format("\nIts abi3 tag covers Python's ABI only, not that of {}.", other);
    const bool tolerated =
        attempt_.role != Role::kRequired && exam_.sources.ToleratesFailure(attempt_.root);
    if (tolerated) cause += "\nThe package catches the error, and goes on without these kernels.";
    const auto intact = owner == nullptr ? std::nullopt : MatchesRecord(*owner, file);
    if (intact)
      cause += *intact
                   ? "\nThe file is intact, so reinstalling gives the same bytes and will not help."
                   : "\nThe file is not the one that was installed.";
    const std::string fix =
        intact == false ? Format("Reinstall {}.", owner->name)
        : owner != nullptr && provider != nullptr && owner != provider
            ? Format("gpuform match {}=={} --with {}", owner->name, owner->version, provider->name)
            : Format("Use the {} that it was built against, or build it again.", other);
    v1::Finding& finding = exam_.notes.Add(IsPlugIn() || tolerated ? kWarning : kError,
                                           "abi.symbol", file, summary, cause, fix);
    AddDetail(finding, "needs", relative ? relative->needs : Wanted(fault));
    if (relative) AddDetail(finding, "has", relative->has);
    if (fault.symbol.name.starts_with("_Z")) AddDetail(finding, "symbol", fault.symbol.name);
    AddDetail(finding, "file", file);
  }

  Examination& exam_;
  const Attempt& attempt_;
  const std::vector<int> scope_;
  size_t investigated_ = 0;
};

}  // namespace

void ExplainMissingSymbols(Examination& exam, const std::vector<Attempt>& attempts) {
  for (const Attempt& attempt : attempts) Detective(exam, attempt).Run();
}

}  // namespace gpuform::agent
