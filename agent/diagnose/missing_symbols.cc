// Explains a symbol or a symbol version that the loader does not find: loader.shadowed if another
// copy of the library has it, and otherwise abi.symbol or abi.version.
#include "agent/diagnose/subject_faults.h"
#include "common/abi.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using Kind = LoadFault::Kind;
using Role = LoadAttempt::Role;

// How many of a file's missing symbols are compared with similar ones. Each costs a pass over every
// export in scope.
constexpr size_t kMaxComparedSymbols = 12;

bool IsTorchSymbol(std::string_view name) {
  return Contains(Strings{"c10", "at", "torch", "caffe2", "c10d"}, OuterScope(name)) ||
         name.starts_with("aoti_torch_") || name.starts_with("torch_");
}

// What is missing, for people.
std::string DescribeMissing(const LoadFault& fault) {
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

// Explains the missing symbols and versions of one load attempt.
class SymbolExplainer {
 public:
  SymbolExplainer(SubjectContext& context, const LoadAttempt& attempt)
      : context_(context), attempt_(attempt), scope_(attempt.image.Scope(attempt.load)) {}

  void Run() {
    std::map<int, std::vector<const LoadFault*>> symbols;
    std::map<std::tuple<int, int, std::string_view>, const LoadFault*> versions;
    for (const LoadFault& fault : attempt_.load.faults) {
      if (fault.kind == Kind::kSymbol) symbols[fault.requester].push_back(&fault);
      if (fault.kind != Kind::kVersion) continue;
      // Of the versions that a file misses in one series, only the newest is reported.
      const LoadFault*& newest =
          versions[{fault.requester, fault.provider, SeriesOf(fault.symbol.version)}];
      if (newest == nullptr || NumberOf(newest->symbol.version) < NumberOf(fault.symbol.version))
        newest = &fault;
    }
    for (const auto& [key, fault] : versions) {
      if (!ReportShadowing(*fault, {fault->provider})) ReportVersion(*fault);
    }
    for (auto& [requester, faults] : symbols) ReportSymbolsOf(requester, faults);
  }

 private:
  const LoadedFile& File(int index) const { return attempt_.File(index); }
  bool IsPlugIn() const { return attempt_.role == Role::kPlugIn && !attempt_.links_torch; }

  // Another copy of the library `name` that has what `fault` misses, or "".
  std::string FindBetterCopy(const LoadFault& fault, const LoadedFile& picked,
                             const std::string& name) {
    Strings copies;
    for (const LoadedFile& other :
         context_.model.Search(name, attempt_.image.files(), fault.requester, false))
      copies.push_back(other.path);
    // A C library from outside the loader's path cannot be swapped in.
    if (!fault.symbol.version.starts_with("GLIBC_")) {
      for (const std::string& copy : context_.copies.Of(name)) copies.push_back(copy);
    }
    for (const std::string& copy : copies) {
      const Binary* binary = context_.model.Read(copy).value_or(nullptr);
      if (binary == nullptr || binary == picked.binary) continue;
      const bool has_it = fault.kind == Kind::kVersion
                              ? Contains(binary->elf.versions(), fault.symbol.version)
                              : binary->elf.Defines(fault.symbol);
      if (has_it) return copy;
    }
    return "";
  }

  // Reports the first of `suspects` that hides a better copy of itself. False if none does.
  bool ReportShadowing(const LoadFault& fault, const std::vector<int>& suspects) {
    for (const int suspect : suspects) {
      const LoadedFile& picked = File(suspect);
      if (suspect == fault.requester || picked.names.empty() || picked.route == Route::kSubstitute)
        continue;
      const std::string& soname = picked.binary->elf.soname();
      const bool was_opened_by_path = StrContains(picked.names[0], "/");
      const std::string name =
          was_opened_by_path && !soname.empty() ? soname : BaseName(picked.names[0]);
      const std::string better = FindBetterCopy(fault, picked, name);
      if (better.empty()) continue;
      v1::Finding& finding = context_.findings.Add(
          kError, FindingId::kLoaderShadowed, name,
          Format("an unfit copy of {} hides a good one", name),
          Format("{}, so it wins. It lacks {}, which {} needs.", WhyPicked(context_, picked),
                 DescribeMissing(fault), BaseName(File(fault.requester).path)),
          HowToAvoidCopy(context_, picked, better));
      if (finding.details().empty()) {
        AddInvolved(finding, {File(fault.requester).path, picked.via});
        AddFileDetail(finding, "wins", picked.path);
        AddFileDetail(finding, "good",
                      RealPath(Parent(better)).value_or("") + "/" + BaseName(better));
      }
      return true;
    }
    return false;
  }

  void ReportVersion(const LoadFault& fault) {
    const LoadedFile& picked = File(fault.provider);
    const std::string& soname = picked.binary->elf.soname();
    const std::string_view needed = fault.symbol.version;
    // FindWrongCopies reports a file of one major that has the name of another.
    if (!soname.empty() && soname != fault.library &&
        LibraryStem(soname) == LibraryStem(fault.library))
      return;
    std::string_view newest;
    for (const std::string_view version : picked.binary->elf.versions()) {
      if (SeriesOf(version) == SeriesOf(needed) && NumberOf(version) >= NumberOf(newest))
        newest = version;
    }
    const std::string owner = context_.Owner(File(fault.requester).path);
    const bool is_glibc = needed.starts_with("GLIBC_");
    v1::Finding& finding = context_.findings.Add(
        ErrorIf(!IsPlugIn() || IsCudaLibrary(BaseName(attempt_.root))), FindingId::kAbiVersion,
        picked.path, Format("{} needs a newer {} than it gets", owner, fault.library),
        Format("{}, and no other copy has that version.", WhyPicked(context_, picked)),
        is_glibc ? Format("Use a build of {} for glibc {}, or a newer distribution. Never replace "
                          "glibc by hand.",
                          owner, context_.machine.glibc())
                 : Format("Install a newer {}, or an older build of {}.", fault.library, owner));
    if (finding.details_size() > 4) return;
    AddInvolved(finding, {File(fault.requester).path, fault.library, picked.via});
    AddDetail(finding, "needs", Format("{}, in {}", needed, File(fault.requester).path));
    AddDetail(finding, "has",
              Format("{}, in {}", newest.empty() ? "no such version" : Format("up to {}", newest),
                     picked.path));
  }

  // A library of the environment that has the symbol, though it is not in scope; or "".
  std::string FindElsewhere(const ElfSymbol& symbol) {
    const uint32_t hash = ElfFile::HashOf(symbol.name);
    for (const auto& [path, owner] : context_.python.libraries) {
      const Binary* binary = context_.model.Read(path).value_or(nullptr);
      // Extensions export their own copies of torch's inline functions, which serve no other file.
      const bool could_serve = !IsTorchSymbol(symbol.name) || IsTorchLibrary(BaseName(path));
      if (binary != nullptr && could_serve && binary->elf.Defines(symbol, hash)) return path;
    }
    return "";
  }

  // Whether the symbol may be there at run time after all, from a library that the model cannot
  // see.
  bool MayResolveAtRunTime(const LoadFault& fault) {
    const ElfSymbol& symbol = fault.symbol;
    const bool belongs_to_torch =
        IsTorchSymbol(symbol.name) && attempt_.image.Find("libc10.so") >= 0 &&
        !Any(File(fault.requester).binary->elf.needed(),
             [&](auto& name) { return IsTorchLibrary(name) && attempt_.image.Find(name) < 0; });
    const bool is_provider_loaded =
        !symbol.library.empty() && attempt_.image.Find(symbol.library) >= 0;
    // The symbol may be in a library that was not found, or in the program that opens a plug-in. It
    // counts only if a loaded library has the same function with other parameters.
    const bool may_be_elsewhere =
        attempt_.load.has_missing_library || attempt_.role == Role::kPlugIn;
    if (may_be_elsewhere && !belongs_to_torch && !is_provider_loaded) {
      const bool is_cpp = symbol.name.starts_with("_Z") && attempt_.role != Role::kPlugIn;
      const auto relative = is_cpp && ++compared_symbols_ < kMaxComparedSymbols * 4
                                ? FindSimilarInScope(fault)
                                : std::nullopt;
      return !relative || relative->kind > SimilarSymbol::Kind::kParameters;
    }
    if (attempt_.role == Role::kRequired && context_.subject.elves().empty()) return false;
    // Python code may load the library that has it with RTLD_GLOBAL first.
    const std::string provider =
        belongs_to_torch && attempt_.links_torch ? "" : FindElsewhere(symbol);
    if (provider.empty()) return false;
    const std::string& requester = File(fault.requester).path;
    return context_.sources.OpensGlobally(requester) ||
           (context_.sources.OpensGlobally(provider) &&
            context_.sources.Opens(provider, BaseName(provider)));
  }

  // The most similar symbol in scope. Its `provider` is an index in the image.
  std::optional<SimilarSymbol> FindSimilarInScope(const LoadFault& fault) const {
    std::vector<const ElfFile*> providers;
    std::vector<int> others = scope_;
    std::erase(others, fault.requester);
    for (const int index : others) providers.push_back(&File(index).binary->elf);
    auto relative = FindSimilarSymbol(fault.symbol, providers);
    if (relative) relative->provider = others[relative->provider];
    return relative;
  }

  // Reports a function of the driver's API that this driver lacks. False if the symbol is not one.
  bool ReportOldDriver(const LoadFault& fault) {
    const int driver = attempt_.image.Find("libcuda.so.1");
    if (driver < 0 || !GlobMatches("cu[A-Z]*", std::string(fault.symbol.name))) return false;
    const std::string& file = File(fault.requester).path;
    v1::Finding& finding = context_.findings.Add(
        ErrorIf(!IsPlugIn()), FindingId::kDriverOld, File(driver).path,
        Format("{} needs a newer driver", context_.Owner(file)),
        Format("{}, which lacks {}.", WhyPicked(context_, File(driver)), fault.symbol.name),
        "Use a build for an older CUDA. Or drain the host, upgrade the driver and reboot.");
    if (finding.details().empty()) AddFileDetail(finding, "file", file);
    return true;
  }

  // Makes one finding for all the symbols that a file misses, and shows the one with the closest
  // match.
  void ReportSymbolsOf(int requester, std::vector<const LoadFault*>& faults) {
    if (faults.size() <= kMaxComparedSymbols || !attempt_.load.has_missing_library) {
      if (ReportShadowing(*faults[0], attempt_.load.closure)) return;
    }
    std::erase_if(faults, [&](const LoadFault* fault) {
      return MayResolveAtRunTime(*fault) || ReportOldDriver(*fault);
    });
    if (faults.empty() || ReportShadowing(*faults[0], attempt_.load.closure)) return;
    const LoadFault* shown = faults[0];
    std::optional<SimilarSymbol> relative;
    for (size_t i = 0; i < std::min(faults.size(), kMaxComparedSymbols); ++i) {
      const auto other = FindSimilarInScope(*faults[i]);
      if (!other || (relative && relative->kind <= other->kind)) continue;
      relative = other;
      shown = faults[i];
    }
    v1::Finding& finding = ReportSymbol(File(requester).path, *shown, relative, faults.size() - 1);
    std::set<std::string> listed = {DescribeMissing(*shown)};
    for (const v1::Finding::Detail& detail : finding.details()) listed.insert(detail.text());
    for (const LoadFault* fault : faults) {
      const std::string name = DescribeMissing(*fault);
      if (listed.insert(name).second) AddDetail(finding, "lacks", name);
    }
  }

  // The index of the library that should have the symbol, or -1 if that is not known.
  int ExpectedProviderOf(const LoadFault& fault,
                         const std::optional<SimilarSymbol>& relative) const {
    if (relative) return static_cast<int>(relative->provider);
    if (IsTorchSymbol(fault.symbol.name)) return attempt_.image.Find("libc10.so");
    if (!fault.symbol.library.empty()) return attempt_.image.Find(fault.symbol.library);
    // A C library's functions begin with its name, as ncclCommRegister does. MKL had Intel's
    // iJIT_* functions until 2024.1.
    const std::string name =
        "lib" + Lower(fault.symbol.name.substr(
                    std::min(fault.symbol.name.find_first_not_of('_'), fault.symbol.name.size())));
    int best = -1;
    size_t longest = std::string_view("libxx").size();
    for (const int index : attempt_.load.closure) {
      const std::string stem = Lower(Split(BaseName(File(index).path) + "?", "._-").at(0));
      const bool fits =
          name.starts_with(stem) || (stem == "libmkl" && name.starts_with("libijit_"));
      if (!fits || index == fault.requester || stem.size() <= longest) continue;
      best = index;
      longest = stem.size();
    }
    return best;
  }

  // The packages of the libraries that the requester links, one of which must have had the symbol.
  Strings LinkedPackagesOf(const LoadFault& fault) const {
    Strings labels;
    const Distribution* own = context_.python.OwnerOf(File(fault.requester).path);
    for (const int index : File(fault.requester).needs) {
      const Distribution* owner = context_.python.OwnerOf(File(index).path);
      if (owner != nullptr && owner != own) AddOnce(labels, owner->Label());
    }
    return labels;
  }

  // The other files of a package that fail in the same way are listed under the first one's
  // finding. Null if there is no such finding yet.
  v1::Finding* AddToKnownFinding(const std::string& summary, const std::string& file) {
    for (v1::Finding& known : *context_.findings.report().mutable_findings()) {
      if (known.id() != FindingId::kAbiSymbol || known.summary() != Printable(summary)) continue;
      if (RealPath(known.subject()) != RealPath(file)) AddDetail(known, "also", file);
      AddInvolved(known, {file});
      return &known;
    }
    return nullptr;
  }

  // `provider` names the package or library that should have the symbol.
  std::string WhySymbolIsMissing(const LoadFault& fault,
                                 const std::optional<SimilarSymbol>& relative,
                                 const std::string& provider) {
    if (relative)
      return Format("{}. It was built against another {}.", relative->difference, provider);
    if (const std::string elsewhere = FindElsewhere(fault.symbol); !elsewhere.empty())
      return Format("{} has it, but nothing links that file or loads it globally first.",
                    elsewhere);
    return Format("No library has this symbol or one like it: it was built against another {}.",
                  provider);
  }

  // `more` is the number of other symbols that `file` misses.
  v1::Finding& ReportSymbol(const std::string& file, const LoadFault& fault,
                            const std::optional<SimilarSymbol>& relative, size_t more) {
    std::string summary = context_.Owner(file) + " cannot load: a symbol is missing";
    std::string provider_file;
    std::string provider_name = "library";
    const Distribution* provider = nullptr;
    if (const int index = ExpectedProviderOf(fault, relative); index >= 0) {
      provider_file = File(index).path;
      provider = context_.python.OwnerOf(provider_file);
      provider_name = provider != nullptr ? provider->name : BaseName(provider_file);
      summary =
          Format("{} cannot load with {}", context_.Owner(file), context_.Owner(provider_file));
    }
    if (v1::Finding* known = AddToKnownFinding(summary, file)) return *known;

    std::string cause = WhySymbolIsMissing(fault, relative, provider_name);
    if (more > 0) cause += Format("\nIt lacks {} too.", Count(more, "other symbol"));
    if (StrContains(file, ".abi3.") && !provider_file.empty())
      cause += Format("\nIts abi3 tag covers Python's ABI only, not that of {}.", provider_name);
    const bool is_tolerated =
        attempt_.role != Role::kRequired && context_.sources.ToleratesFailure(attempt_.root);
    if (is_tolerated)
      cause += "\nThe package catches the error, and goes on without these kernels.";

    const Distribution* owner = context_.python.OwnerOf(file);

    std::string fix =
        Format("Use the {} that it was built against, or build it again.", provider_name);
    if (fault.symbol.name.starts_with("iJIT_"))
      fix = "Install mkl<2024.1, which still has it, or a later build of torch.";
    const bool are_wheels = owner != nullptr && provider != nullptr && owner->has_accurate_record &&
                            provider->has_accurate_record;
    if (are_wheels && owner != provider && !fault.symbol.name.starts_with("iJIT_"))
      fix = Format("gpuform match {}=={} --with {}", owner->name, owner->version, provider->name);
    const std::optional<bool> is_intact =
        owner == nullptr ? std::optional<bool>() : MatchesRecord(*owner, file);
    if (is_intact.value_or(false))
      cause += "\nThe file is intact, so reinstalling gives the same bytes and will not help.";
    if (!is_intact.value_or(true)) {
      cause += "\nThe file is not the one that was installed.";
      fix = Format("Reinstall {}.", owner->name);
    }

    v1::Finding& finding = context_.findings.Add(ErrorIf(!IsPlugIn() && !is_tolerated),
                                                 FindingId::kAbiSymbol, file, summary, cause, fix);
    AddDetail(finding, "needs", relative ? relative->needs : DescribeMissing(fault));
    if (relative) AddDetail(finding, "has", relative->has);
    if (fault.symbol.name.starts_with("_Z")) AddDetail(finding, "symbol", fault.symbol.name);
    AddDetail(finding, "file", file);
    AddInvolved(finding, {provider_file});
    if (const Strings linked = LinkedPackagesOf(fault); provider_file.empty() && !linked.empty())
      AddDetail(finding, "links", Join(linked));
    return finding;
  }

  SubjectContext& context_;
  const LoadAttempt& attempt_;
  const std::vector<int> scope_;
  size_t compared_symbols_ = 0;
};

}  // namespace

void ExplainMissingSymbols(SubjectContext& context, const std::vector<LoadAttempt>& attempts) {
  for (const LoadAttempt& attempt : attempts) {
    context.findings.LimitSeverity(attempt.worst);
    SymbolExplainer(context, attempt).Run();
  }
  context.findings.LimitSeverity(kError);
}

}  // namespace gpuform::agent
