// Compares an environment's files with its packages' RECORDs: python.files for one that differs,
// and python.overlap for one that two packages own.
#include <fcntl.h>
#include <sys/stat.h>

#include <unordered_map>

#include "absl/strings/escaping.h"
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/writable_folders.h"
#include "common/folder.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The fix names the environment's own pip and the build's index, since a bare `pip` may be another
// environment's, and the default index may have a build for another CUDA.
std::string HowToRestore(const PythonLocation& location, const Distribution& package) {
  const std::string how =
      location.kind == "system"
          ? Format("Reinstall {} with what installed it, the OS's package manager or pip.",
                   package.Label())
          : Format(
                "Apply the playbook that built {0}. If none did: {0}/bin/python -m pip install "
                "--force-reinstall --no-deps {1}=={2}, with the index that this build came from.",
                location.prefix, package.name, package.version);
  return how + " If it is meant, put it under the playbook's `accept`.";
}

// A file that is newer than its RECORD is hashed even without --deep, up to this size.
constexpr off_t kMaxCheapHashBytes = 16 << 20;

// One RECORD's entry for a file.
struct RecordEntry {
  const Distribution* owner;
  const Distribution::File* file;
};

// Unset if the RECORD has no SHA-256 or the file cannot be read.
std::optional<bool> HasHash(const std::string& path, const Distribution::File& file) {
  if (!file.hash.starts_with("sha256=")) return std::nullopt;
  const auto hex = Sha256OfFile(path);
  if (!hex.ok()) return std::nullopt;
  // A few build tools write it in hex.
  const std::string recorded = file.hash.substr(7, file.hash.find('=', 7) - 7);
  return recorded == *hex || recorded == absl::WebSafeBase64Escape(absl::HexStringToBytes(*hex));
}

bool IsSharedLibraryName(const std::string& path) {
  return GlobMatches("*.so", path) || GlobMatches("*.so.[0-9]*", path);
}

// A stray README or tests/__init__.py harms nothing.
bool IsImportedSource(const std::string& path) {
  return path.ends_with(".py") && StrContains(path, "/") && !GlobMatches("*test*/*", path);
}

bool IsCutShort(const std::string& path) {
  return IsSharedLibraryName(path) && absl::IsDataLoss(ElfFile::Open(path).status());
}

// A file that is not as its RECORD says.
struct DamagedFile {
  enum class Kind { kMissing, kCutShort, kChanged };

  // Whether the package cannot be imported for it.
  bool IsFatal() const {
    if (kind != Kind::kMissing) return kind == Kind::kCutShort;
    const bool is_code = IsSharedLibraryName(path) || BaseName(path) == "__init__.py";
    // NVIDIA's wheels share empty __init__.py files, which Python does without.
    return is_code && !GlobMatches("nvidia/*.py", path) && !StrContains(path, "test");
  }

  // Below site-packages.
  std::string path;
  Kind kind;
  // Follows the path, as in "is missing".
  std::string description;
};

DamagedFile DescribeChange(const std::string& site, const Distribution::File& file, uint64_t size) {
  using enum DamagedFile::Kind;
  if (file.size == size) return {file.path, kChanged, "has other content"};
  const std::string sizes = Format("has {} bytes, not {}", size, file.size.value_or(0));
  if (IsCutShort(site + "/" + file.path))
    return {file.path, kCutShort, sizes + ", and is cut short"};
  return {file.path, kChanged, sizes};
}

bool IsModifiedAfter(const struct stat& a, const struct stat& b) {
  return std::pair(a.st_mtim.tv_sec, a.st_mtim.tv_nsec) >
         std::pair(b.st_mtim.tv_sec, b.st_mtim.tv_nsec);
}

// Compares by size, and hashes a file only if that is cheap and needed, or --deep asks for it.
class RecordComparison {
 public:
  explicit RecordComparison(SubjectContext& context) : context_(context) {}

  void Run() {
    const int mark = context_.findings.Mark();
    CheckInterpreter();
    for (const std::string& site : context_.python.location.sites) {
      CollectEntries(site);
      const auto folder = OpenFile(site, O_PATH | O_DIRECTORY);
      for (const Distribution& one : context_.python.distributions) {
        if (folder.ok() && one.site == site) CheckPackage(one, folder->get());
      }
    }
    for (const auto& [owners, overlap] : overlaps_)
      ReportOverlap(owners.first, owners.second, overlap);
    context_.findings.AddSummaryCheck(
        mark, CheckId::kPythonFiles, context_.python.location.prefix,
        Format("compared {} with their RECORDs, by {}", Count(checked_, "file"),
               context_.job.request().deep() ? "hash" : "size"));
  }

 private:
  // The files that two packages both own.
  struct Overlap {
    // A library comes first, if there is one.
    Strings paths;
    // The package whose bytes the first of them has, or null.
    const Distribution* present = nullptr;
    // The two RECORDs have different hashes for some of them.
    bool differs = false;
    // Of the code among those, how many files have each package's bytes.
    std::map<const Distribution*, size_t> files_of;
  };

  void CollectEntries(const std::string& site) {
    entries_.clear();
    const WritableFolders writable(context_.python.location.prefix);
    for (const Distribution& one : context_.python.distributions) {
      if (one.site != site || !one.has_accurate_record || !one.checkout.empty()) continue;
      for (const Distribution::File& file : one.files) {
        // Scripts, which lie outside site-packages, are rewritten when an environment is moved.
        const bool is_outside = file.path.starts_with("../") || file.path.starts_with('/');
        if (!file.hash.empty() && !is_outside && !writable.Holds(site, file.path))
          entries_[file.path].push_back({&one, &file});
      }
    }
  }

  void CheckInterpreter() {
    const PythonLocation& location = context_.python.location;
    const auto real = RealPath(location.interpreter);
    const bool is_gone = !real && errno == ENOENT && !location.interpreter.empty();
    const bool is_other_python = real && GlobMatches("python[0-9].[0-9]*", BaseName(*real)) &&
                                 BaseName(*real) != "python" + location.version &&
                                 location.kind != "system";
    if (!is_gone && !is_other_python) return;
    context_.findings.Add(
        kError, FindingId::kPythonFiles, location.interpreter,
        Format("the interpreter of {} is {}", location.prefix, is_gone ? "gone" : "another Python"),
        is_gone ? Format("It is a link that leads nowhere: to {}.",
                         ReadLink(location.interpreter).value_or("?"))
                : Format("It leads to {}, and the packages are for Python {}.", *real,
                         location.version),
        Format("Install Python {} where it was, or make the environment again.", location.version));
  }

  // `site` is the descriptor of the package's site-packages.
  void CheckPackage(const Distribution& package, int site) {
    struct stat record{};
    stat((package.folder + "/RECORD").c_str(), &record);
    std::vector<DamagedFile> damage;
    for (const Distribution::File& file : package.files) {
      // A file with several owners is checked once, with the first.
      const auto entries = entries_.find(file.path);
      if (entries == entries_.end() || entries->second[0].file != &file) continue;
      ++checked_;
      struct stat info{};
      if (fstatat(site, file.path.c_str(), &info, 0) != 0) {
        if (errno == ENOENT || errno == ENOTDIR)
          damage.push_back({file.path, DamagedFile::Kind::kMissing, "is missing"});
      } else if (!MatchesSomeEntry(entries->second, info, IsModifiedAfter(info, record))) {
        damage.push_back(DescribeChange(package.site, file, info.st_size));
      }
    }
    if (!damage.empty()) ReportDamage(package, damage);
  }

  // Whether the file is what one of its owners installed. Also records an overlap of the owners.
  bool MatchesSomeEntry(const std::vector<RecordEntry>& entries, const struct stat& info,
                        bool is_newer_than_record) {
    const Distribution::File& first = *entries[0].file;
    const bool hashes_differ =
        Any(entries, [&](const RecordEntry& entry) { return entry.file->hash != first.hash; });
    const bool sizes_cannot_tell = hashes_differ && entries[1].file->size == first.size;
    const bool must_hash = context_.job.request().deep() || sizes_cannot_tell ||
                           (is_newer_than_record && info.st_size <= kMaxCheapHashBytes);
    const auto size = static_cast<uint64_t>(info.st_size);
    const auto match = std::ranges::find_if(entries, [&](const RecordEntry& entry) {
      if (entry.file->size.value_or(size) != size) return false;
      return !must_hash || HasHash(entry.owner->site + "/" + first.path, *entry.file) != false;
    });
    // Uninstalling either owner deletes a shared library, even if both have the same bytes.
    if (hashes_differ || (entries.size() > 1 && IsSharedLibraryName(first.path)))
      RecordOverlap(entries, match == entries.end() ? nullptr : match->owner);
    return match != entries.end();
  }

  void RecordOverlap(const std::vector<RecordEntry>& entries, const Distribution* present) {
    Overlap& overlap = overlaps_[{entries[0].owner, entries.back().owner}];
    const bool comes_first = overlap.paths.empty() || (IsSharedLibraryName(entries[0].file->path) &&
                                                       !IsSharedLibraryName(overlap.paths[0]));
    overlap.paths.insert(comes_first ? overlap.paths.begin() : overlap.paths.end(),
                         entries[0].file->path);
    if (comes_first) overlap.present = present;
    const std::string& path = entries[0].file->path;
    const bool differs = entries[0].file->hash != entries.back().file->hash;
    overlap.differs |= differs;
    if (differs && present != nullptr && (IsSharedLibraryName(path) || IsImportedSource(path)))
      ++overlap.files_of[present];
  }

  std::vector<v1::Finding*> LoaderErrorsAbout(const DamagedFile& file) {
    std::vector<v1::Finding*> errors;
    const std::string name = Printable(BaseName(file.path));
    for (v1::Finding& one : *context_.findings.report().mutable_findings()) {
      const bool is_about_it = BaseName(one.subject()) == name || Contains(one.involves(), name);
      if (one.id() == FindingId::kLoaderMissing && Blocks(one) && is_about_it)
        errors.push_back(&one);
    }
    return errors;
  }

  // A failed step before which Python has looked for that file as a module, or null.
  const JudgedStep* FailureAfterImportOf(const DamagedFile& file) {
    Strings parts = Split(file.path.substr(0, file.path.find('.')), "/");
    if (!parts.empty() && parts.back() == "__init__") parts.pop_back();
    const std::string module = Join(parts, ".");
    const auto failed = std::ranges::find_if(context_.steps, [&](const JudgedStep& one) {
      return one.HasFailed() && one.is_needed && Contains(one.step->unfound_modules(), module);
    });
    return failed == context_.steps.end() ? nullptr : &*failed;
  }

  // A file that nothing has asked for is not missed, unless it is known to be opened later.
  bool Breaks(const Distribution& owner, const DamagedFile& file) {
    if (FailureAfterImportOf(file) != nullptr) return true;
    if (!file.IsFatal()) return false;
    if (!context_.TrialCovers(&owner) || !LoaderErrorsAbout(file).empty()) return true;
    const std::string name = BaseName(file.path);
    const bool comes_later = name.starts_with("libcudnn") ||
                             (name.starts_with("libnvrtc") && !StrContains(name, ".alt."));
    return comes_later || context_.IsInFailure(owner) ||
           Any(context_.steps, [&](const JudgedStep& one) {
             return one.HasFailed() && StrContains(one.step->error(), LibraryStem(name));
           });
  }

  void ReportDamage(const Distribution& one, std::vector<DamagedFile>& damage) {
    for (const DamagedFile& file : damage) {
      if (file.kind != DamagedFile::Kind::kMissing)
        context_.edits.push_back(Format("an edit to {} of {}", file.path, one.Label()));
    }
    std::ranges::stable_partition(damage, &DamagedFile::IsFatal);
    // The subject is the narrowest path that covers them all, so that `accept` can waive a patch
    // and nothing beside it.
    std::string common = damage[0].path;
    for (const DamagedFile& file : damage) {
      while (common != "." && !IsWithin(file.path, common)) common = Parent(common);
    }
    std::string subject = common == "." ? one.folder : one.site + "/" + common;
    if (common != "." && damage.size() > 1) subject += "/";
    const bool is_error = Any(damage, [&](auto& file) { return Breaks(one, file); });
    v1::Finding& finding = context_.findings.Add(
        ErrorIf(is_error), FindingId::kPythonFiles, subject,
        Format("{} of {} {} not as installed", Count(damage.size(), "file"), one.Label(),
               damage.size() == 1 ? "is" : "are"),
        "It differs from the package's RECORD: edited by hand, overwritten, or "
        "removed with another package.",
        HowToRestore(context_.python.location, one));
    AddInvolved(finding, {one.Label()});
    for (const DamagedFile& file : damage) {
      if (const JudgedStep* failed = FailureAfterImportOf(file)) {
        // The failure is then shown as an effect of this finding.
        for (const Distribution* package : context_.PackagesInFailure(*failed->step))
          AddInvolved(finding, {package->Label()});
      }
      for (v1::Finding* effect : LoaderErrorsAbout(file)) {
        if (effect->caused_by().empty()) effect->add_caused_by(Name(FindingId::kPythonFiles));
      }
    }
    constexpr size_t kMaxListed = 5;
    for (size_t i = 0; i < std::min(damage.size(), kMaxListed); ++i) {
      AddDetail(finding, "file", damage[i].path + " " + damage[i].description);
      AddInvolved(finding, {one.site + "/" + damage[i].path});
    }
  }

  void ReportOverlap(const Distribution* a, const Distribution* b, const Overlap& overlap) {
    const bool is_binary = IsSharedLibraryName(overlap.paths[0]);
    if (a == b || (!is_binary && !Any(overlap.paths, IsImportedSource))) return;
    const std::set<uint32_t>& present = context_.builds[overlap.present].majors;
    const uint32_t wanted = Version::Of(context_.workload.cuda())[0];
    const bool has_wrong_cuda = is_binary && overlap.differs && wanted != 0 && !present.empty() &&
                                !present.contains(wanted);
    const bool is_mix = overlap.files_of.contains(a) && overlap.files_of.contains(b);
    const Distribution* loser = overlap.present == a ? b : a;
    const bool has_lost_cuda =
        is_binary && overlap.differs && present.empty() && !context_.builds[loser].majors.empty();
    std::string whose =
        overlap.present == nullptr ? "neither's" : "those of " + overlap.present->name;
    if (is_mix)
      whose = Format("a mix: {} of {} and {} of {}", Count(overlap.files_of.at(a), "file"), a->name,
                     overlap.files_of.at(b), b->name);
    if (has_wrong_cuda)
      whose +=
          Format(", and {} needs the build for CUDA {}", context_.workload.cuda_user(), wanted);
    if (has_lost_cuda) whose += Format(", which has no CUDA, beside the rest of {}", loser->name);
    const bool has_failed =
        overlap.differs && (context_.IsInFailure(*a) || context_.IsInFailure(*b));
    v1::Finding& finding = context_.findings.Add(
        ErrorIf(has_wrong_cuda || has_lost_cuda || is_mix || has_failed), FindingId::kPythonOverlap,
        a->site + "/" + overlap.paths[0],
        Format("{} and {} both own {}", a->Label(), b->Label(),
               Count(overlap.paths.size(), "file")),
        Format("The bytes there are {}. Uninstalling either package deletes the files for both.",
               whose),
        Format("Uninstall both {} and {}, then install only the one that you need.", a->name,
               b->name));
    AddDetail(finding, "file", JoinSome(overlap.paths, 2));
    AddInvolved(finding, {a->Label(), b->Label()});
  }

  SubjectContext& context_;
  // For the site-packages that is being checked, by the path below it.
  std::unordered_map<std::string_view, std::vector<RecordEntry>> entries_;
  std::map<std::pair<const Distribution*, const Distribution*>, Overlap> overlaps_;
  size_t checked_ = 0;
};

}  // namespace

std::optional<bool> MatchesRecord(const Distribution& owner, const std::string& path) {
  for (const Distribution::File& file : owner.files) {
    if (owner.has_accurate_record && IsSharedLibraryName(file.path) &&
        RealPath(owner.site + "/" + file.path) == RealPath(path))
      return HasHash(path, file);
  }
  return std::nullopt;
}

void FindRecordFaults(SubjectContext& context) { RecordComparison(context).Run(); }

}  // namespace gpuform::agent
