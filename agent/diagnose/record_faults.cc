// python.files and python.overlap: an environment's files against its RECORDs.
#include <fcntl.h>
#include <sys/stat.h>

#include <unordered_map>

#include "absl/strings/escaping.h"
#include "agent/diagnose/examination.h"
#include "common/folder.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// A bare `pip` may be another environment's, and the default index may have another CUDA's build.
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
constexpr off_t kLargestCheapHash = 16 << 20;

struct Claim {
  const Distribution* owner;
  const Distribution::File* file;
};

std::optional<bool> HasHash(const std::string& path, const Distribution::File& file) {
  if (!file.hash.starts_with("sha256=")) return std::nullopt;
  const auto hex = Sha256OfFile(path);
  if (!hex.ok()) return std::nullopt;
  // A few build tools write it in hex.
  const std::string recorded = file.hash.substr(7, file.hash.find('=', 7) - 7);
  return recorded == *hex || recorded == absl::WebSafeBase64Escape(absl::HexStringToBytes(*hex));
}

bool IsBinary(const std::string& path) {
  return GlobMatches("*.so", path) || GlobMatches("*.so.[0-9]*", path);
}

bool IsCutShort(const std::string& path) {
  return IsBinary(path) && absl::IsDataLoss(ElfFile::Open(path).status());
}

class Audit {
 public:
  explicit Audit(Examination& exam) : exam_(exam) {}

  void Run() {
    const int mark = exam_.notes.size();
    CheckInterpreter();
    for (const std::string& site : exam_.python.location.sites) {
      claims_.clear();
      for (const Distribution& one : exam_.python.distributions) {
        if (one.site != site || !one.is_exact || !one.checkout.empty()) continue;
        for (const Distribution::File& file : one.files) {
          // Scripts are rewritten when an environment is copied or moved.
          if (!file.hash.empty() && !file.path.starts_with("../") && !file.path.starts_with('/'))
            claims_[file.path].push_back({&one, &file});
        }
      }
      const auto folder = OpenFile(site, O_PATH | O_DIRECTORY);
      for (const Distribution& one : exam_.python.distributions) {
        if (folder.ok() && one.site == site) Check(one, folder->get());
      }
    }
    for (const auto& [owners, overlap] : overlaps_) Report(owners.first, owners.second, overlap);
    exam_.notes.Conclude(mark, "python.files", exam_.python.location.prefix,
                         Format("compared {} with their RECORDs, by {}", Count(checked_, "file"),
                                exam_.job.request().deep() ? "hash" : "size"));
  }

 private:
  struct Overlap {
    Strings paths;
    // Whose bytes the first of them has.
    const Distribution* present = nullptr;
    bool differs = false;
  };

  void CheckInterpreter() {
    const PythonLocation& location = exam_.python.location;
    const auto real = RealPath(location.interpreter);
    const bool gone = !real && errno == ENOENT && !location.interpreter.empty();
    const bool changed = real && GlobMatches("python[0-9].[0-9]*", BaseName(*real)) &&
                         BaseName(*real) != "python" + location.version &&
                         location.kind != "system";
    if (!gone && !changed) return;
    exam_.notes.Add(
        kError, "python.files", location.interpreter,
        Format("the interpreter of {} is {}", location.prefix, gone ? "gone" : "another Python"),
        gone ? Format("It is a link that leads nowhere: to {}.",
                      ReadLink(location.interpreter).value_or("?"))
             : Format("It leads to {}, and the packages are for Python {}.", *real,
                      location.version),
        Format("Install Python {} where it was, or make the environment again.", location.version));
  }

  void Check(const Distribution& one, int site) {
    struct stat record{};
    stat((one.folder + "/RECORD").c_str(), &record);
    std::vector<std::pair<std::string, std::string>> damage;
    for (const Distribution::File& file : one.files) {
      const auto claims = claims_.find(file.path);
      if (claims == claims_.end() || claims->second[0].file != &file) continue;
      ++checked_;
      struct stat info{};
      if (fstatat(site, file.path.c_str(), &info, 0) != 0) {
        if (errno == ENOENT || errno == ENOTDIR) damage.emplace_back(file.path, "is missing");
        continue;
      }
      const bool contested =
          Any(claims->second, [&](const Claim& claim) { return claim.file->hash != file.hash; });
      const bool touched = std::pair(info.st_mtim.tv_sec, info.st_mtim.tv_nsec) >
                           std::pair(record.st_mtim.tv_sec, record.st_mtim.tv_nsec);
      const bool same_sizes = contested && claims->second[1].file->size == file.size;
      const bool hashes = exam_.job.request().deep() || same_sizes ||
                          (touched && info.st_size <= kLargestCheapHash);
      const auto fits =
          std::find_if(claims->second.begin(), claims->second.end(), [&](const Claim& claim) {
            return claim.file->size.value_or(info.st_size) == static_cast<uint64_t>(info.st_size) &&
                   (!hashes || HasHash(one.site + "/" + file.path, *claim.file) != false);
          });
      // Even the same library is lost with either owner.
      if (contested || (claims->second.size() > 1 && IsBinary(file.path)))
        Contest(claims->second, fits == claims->second.end() ? nullptr : fits->owner);
      if (fits != claims->second.end()) continue;
      damage.emplace_back(
          file.path,
          file.size == info.st_size
              ? "has other content"
              : Format("has {} bytes, not {}{}", info.st_size, file.size.value_or(0),
                       IsCutShort(one.site + "/" + file.path) ? ", and is cut short" : ""));
    }
    if (!damage.empty()) Report(one, damage);
  }

  void Contest(const std::vector<Claim>& claims, const Distribution* present) {
    Overlap& overlap = overlaps_[{claims[0].owner, claims.back().owner}];
    const bool leads =
        overlap.paths.empty() || (IsBinary(claims[0].file->path) && !IsBinary(overlap.paths[0]));
    overlap.paths.insert(leads ? overlap.paths.begin() : overlap.paths.end(), claims[0].file->path);
    if (leads) overlap.present = present;
    overlap.differs |= claims[0].file->hash != claims.back().file->hash;
  }

  void Report(const Distribution& one, std::vector<std::pair<std::string, std::string>>& damage) {
    for (const auto& [path, how] : damage) {
      if (how != "is missing")
        exam_.edits.push_back(Format("an edit to {} of {}", path, one.Label()));
    }
    const auto is_fatal = [](const auto& entry) {
      const bool is_code = IsBinary(entry.first) || BaseName(entry.first) == "__init__.py";
      // NVIDIA's wheels share empty ones, which Python does without.
      const bool is_gone = entry.second == "is missing" &&
                           !GlobMatches("nvidia/*.py", entry.first) &&
                           !StrContains(entry.first, "test");
      return (is_code && is_gone) ||
             (IsBinary(entry.first) && entry.second.ends_with("is cut short"));
    };
    std::stable_partition(damage.begin(), damage.end(), is_fatal);
    // The subject covers them all, so that `accept` waives a patch and nothing beside it.
    std::string common = damage[0].first;
    for (const auto& [path, how] : damage) {
      while (common != "." && !IsWithin(path, common)) common = Parent(common);
    }
    const std::string subject =
        common == "." ? one.folder : one.site + "/" + common + (damage.size() > 1 ? "/" : "");
    v1::Finding& finding =
        exam_.notes.Add(is_fatal(damage[0]) ? kError : kWarning, "python.files", subject,
                        Format("{} of {} {} not as installed", Count(damage.size(), "file"),
                               one.Label(), damage.size() == 1 ? "is" : "are"),
                        "It differs from the package's RECORD: edited by hand, overwritten, or "
                        "removed with another package.",
                        HowToRestore(exam_.python.location, one));
    for (size_t i = 0; i < std::min<size_t>(damage.size(), 5); ++i)
      AddDetail(finding, "file", damage[i].first + " " + damage[i].second);
  }

  void Report(const Distribution* a, const Distribution* b, const Overlap& overlap) {
    const bool binary = IsBinary(overlap.paths[0]);
    // A stray README or tests/__init__.py harms nothing.
    const auto matters = [](const std::string& path) {
      return path.ends_with(".py") && StrContains(path, "/") && !GlobMatches("*test*/*", path);
    };
    if (a == b || (!binary && !Any(overlap.paths, matters))) return;
    const std::set<uint32_t>& present = exam_.builds[overlap.present].majors;
    const uint32_t wanted = Version::Of(exam_.workload.cuda())[0];
    const bool wrong_cuda =
        binary && overlap.differs && wanted != 0 && !present.empty() && !present.contains(wanted);
    v1::Finding& finding = exam_.notes.Add(
        wrong_cuda ? kError : kWarning, "python.overlap", a->site + "/" + overlap.paths[0],
        Format("{} and {} both own {}", a->Label(), b->Label(),
               Count(overlap.paths.size(), "file")),
        Format("The bytes there are {}{}. Uninstalling either package deletes the files for both.",
               overlap.present == nullptr ? "neither's" : "those of " + overlap.present->name,
               wrong_cuda ? Format(", and {} needs the build for CUDA {}",
                                   exam_.workload.cuda_user(), wanted)
                          : ""),
        Format("Uninstall both {} and {}, then install only the one that you need.", a->name,
               b->name));
    AddDetail(finding, "file", JoinSome(overlap.paths, 2));
  }

  Examination& exam_;
  std::unordered_map<std::string_view, std::vector<Claim>> claims_;
  std::map<std::pair<const Distribution*, const Distribution*>, Overlap> overlaps_;
  size_t checked_ = 0;
};

}  // namespace

std::optional<bool> MatchesRecord(const Distribution& owner, const std::string& path) {
  for (const Distribution::File& file : owner.files) {
    if (owner.is_exact && IsBinary(file.path) &&
        RealPath(owner.site + "/" + file.path) == RealPath(path))
      return HasHash(path, file);
  }
  return std::nullopt;
}

void FindRecordFaults(Examination& exam) { Audit(exam).Run(); }

}  // namespace gpuform::agent
