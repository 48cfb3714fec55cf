#include "controller/sources/python_project.h"

#include <curl/curl.h>

#include "absl/strings/ascii.h"
#include "common/process.h"
#include "common/url.h"
#include "controller/playbook/text_file.h"
#include "controller/sources/source_build.h"

namespace gpuform::controller {
namespace {

using ProjectPackages = std::vector<ProjectPackage>;

constexpr std::chrono::hours kProjectDeadline{1};

std::string PercentEncode(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> encoded(
      curl_easy_escape(nullptr, text.c_str(), static_cast<int>(text.size())), curl_free);
  return encoded.get();
}

// "https://host:port/", with any login that `url` has.
std::string StartOfUrl(const std::string& url) {
  const size_t path = url.find('/', url.find("://") + 3);
  return url.substr(0, path) + "/";
}

// The start of the index's URL, with the login that uv would send there.
std::string StartWithLogin(const std::string& name, const std::string& url) {
  std::string key = absl::AsciiStrToUpper(name);
  std::ranges::replace_if(key, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  const std::string user = Environment(Format("UV_INDEX_{}_USERNAME", key).c_str());
  const std::string password = Environment(Format("UV_INDEX_{}_PASSWORD", key).c_str());
  std::string start = StartOfUrl(url);
  if (StrContains(start, "@") || (user + password).empty()) return start;
  return start.insert(start.find("://") + 3,
                      Format("{}:{}@", PercentEncode(user), PercentEncode(password)));
}

// Puts the login of the file's index into its address, where uv has left it out. One host may have
// several indexes, each with a login of its own, so the one closest to `origin` counts.
void AddIndexLogin(const PyprojectSettings& settings, const std::string& origin,
                   std::string& address) {
  std::string start;
  std::ptrdiff_t longest = 0;
  for (const auto& [name, url] : settings.indexes) {
    if (!url.starts_with("http") || !StrContains(url, "://")) continue;
    const std::string bare = UrlWithoutSecrets(url);
    const std::string with_login = StartWithLogin(name, url);
    const auto shared = std::ranges::mismatch(bare, origin).in1 - bare.begin();
    if (!address.starts_with(StartOfUrl(bare)) || !StrContains(with_login, "@") ||
        shared <= longest)
      continue;
    longest = shared;
    start = with_login;
  }
  if (!start.empty()) address.replace(0, StartOfUrl(address).size(), start);
}

void AddIndexLogins(const PyprojectSettings& settings, ProjectPackages& packages) {
  for (ProjectPackage& package : packages) {
    for (Wheel& file : package.files) {
      const std::string origin = package.index.empty() ? file.address.url : package.index;
      AddIndexLogin(settings, origin, file.address.url);
    }
  }
}

// Has uv read one uv.lock or pyproject.toml, with the project's own settings.
class UvProject {
 public:
  UvProject(std::string path, PyprojectSettings settings, std::string program,
            const PythonSpec& spec, const WheelTarget& target, const Uv& uv)
      : path_(std::move(path)),
        settings_(std::move(settings)),
        program_(std::move(program)),
        spec_(spec),
        target_(target),
        uv_(uv) {}

  StatusOr<ProjectPackages> Export() const {
    return Run({"export", "--frozen", "--no-default-groups"}, {});
  }

  StatusOr<ProjectPackages> Resolve(Strings options, const lock::PythonPlatform& old) const {
    for (const std::string& name : settings_.from_own_index) {
      // Few vendors' indexes give upload times, and uv would drop every file of one that does not.
      if (!spec_.exclude_newer.empty())
        options.push_back(Format("--exclude-newer-package={}=false", name));
    }
    ASSIGN_OR_RETURN(ProjectPackages packages, Compile(options, old));
    RETURN_IF_ERROR(HoldCommits(options, old, packages));
    if (settings_.is_package)
      packages.push_back({.source = PythonRequirement{.location = Parent(path_)}});
    return packages;
  }

 private:
  StatusOr<ProjectPackages> Run(Strings arguments, Variables variables) const {
    arguments.insert(arguments.end(),
                     {"--quiet", "--project=" + Parent(path_), "--output-file=pylock.toml"});
    for (const std::string& extra : spec_.extras) arguments.push_back("--extra=" + extra);
    variables["UV_NO_CONFIG"] = "";
    RETURN_IF_ERROR(uv_.Run(arguments, kProjectDeadline, variables, program_).status());
    ASSIGN_OR_RETURN(const std::string text, ReadFile(uv_.folder() + "/pylock.toml"));
    return ParsePylock(text, RealPath(uv_.folder()).value_or(uv_.folder()), target_, {},
                       /*is_for_target=*/true);
  }

  StatusOr<ProjectPackages> Compile(const Strings& options, const lock::PythonPlatform& old) const {
    // uv prefers the versions that it finds in its output file.
    std::string pins = "lock-version = '1.0'\ncreated-by = 'gpuform'\n";
    if (old.wheels().empty()) pins += "packages = []\n";
    for (const lock::Wheel& pin : old.wheels())
      pins += Format("[[packages]]\nname = '{}'\nversion = '{}'\n", pin.name(), pin.version());
    RETURN_IF_ERROR(WriteFileAtomically(uv_.folder() + "/pylock.toml", pins));
    Strings arguments = {"pip", "compile", path_};
    arguments.insert(arguments.end(), options.begin(), options.end());
    Variables variables;
    // The playbook's `index` beats the project's, and that beats pip's.
    if (settings_.has_default_index && spec_.places.index.empty() && !spec_.places.no_index)
      variables["UV_DEFAULT_INDEX"] = "";
    return Run(arguments, variables);
  }

  // uv has read each branch's newest commit. Where the lock pins an earlier one, this resolves
  // again, since that commit may need other packages.
  Status HoldCommits(Strings options, const lock::PythonPlatform& old,
                     ProjectPackages& packages) const {
    std::map<std::string, ProjectPackage> held;
    std::string lines;
    for (const ProjectPackage& package : packages) {
      if (!package.source || !package.source->is_git()) continue;
      const PythonRequirement& source = *package.source;
      const std::string commit = PinnedCommit(old, source);
      if (commit.empty() || commit == package.commit) continue;
      held[package.name] = package;
      const auto extras = settings_.extras_of.find(package.name);
      lines += Format("{}[{}] @ {}@{}{}\n", package.name,
                      extras == settings_.extras_of.end() ? "" : Join(extras->second, ","),
                      source.location, commit,
                      source.subdirectory.empty() ? "" : "#subdirectory=" + source.subdirectory);
    }
    if (held.empty()) return OkStatus();
    RETURN_IF_ERROR(WriteFileAtomically(uv_.folder() + "/commits", lines, 0600));
    options.emplace_back("--overrides=commits");
    auto resolved = Compile(options, old);
    if (!resolved.ok()) {
      return Error(resolved.status())
          .In(Format("at the locked commit of {}", Join(KeysOf(held))))
          .Id(FindingId::kPythonResolve)
          .Fix("To move to the branch's newest commit, run `gpuform lock --upgrade`.");
    }
    packages = *std::move(resolved);
    for (ProjectPackage& package : packages) {
      if (held.contains(package.name)) package = held[package.name];
    }
    return OkStatus();
  }

  const std::string path_;
  const PyprojectSettings settings_;
  // Empty for gpuform's own uv.
  const std::string program_;
  const PythonSpec& spec_;
  const WheelTarget& target_;
  const Uv& uv_;
};

// An override does not inherit the project's source, and would silently bring another build.
Status RequireIndexesOfOverrides(const PyprojectSettings& settings, const PythonSpec& spec) {
  for (const PythonRequirement& one : spec.overrides) {
    if (!Contains(settings.from_own_index, one.name) || !one.location.empty() ||
        spec.places.index_by_project.contains(one.name)) {
      continue;
    }
    return Invalid("it takes {} from an index of its own, which `overrides` does not use", one.name)
        .Id(FindingId::kPythonResolve)
        .Fix("Name the index for {} under `indexes`, or change the project.", one.name);
  }
  return OkStatus();
}

StatusOr<ProjectPackages> ListPackages(const std::string& path, const PythonSpec& spec,
                                       const WheelTarget& target, const Strings& compile_arguments,
                                       const lock::PythonPlatform& old, const Uv& uv,
                                       WheelFinder& finder, const Cache& cache) {
  if (BaseName(path) != "pyproject.toml" && BaseName(path) != "uv.lock") {
    ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
    return ParsePylock(text, Parent(path), target, spec.extras);
  }
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(Parent(path) + "/pyproject.toml"));
  ASSIGN_OR_RETURN(const PyprojectSettings settings, ParsePyproject(text, target.python));
  RETURN_IF_ERROR(RequireIndexesOfOverrides(settings, spec));
  std::string program;
  if (!settings.uv_specifier.empty()) {
    ASSIGN_OR_RETURN(program, FetchUvProgram(settings.uv_specifier, finder, cache));
  }
  const UvProject project(path, settings, program, spec, target, uv);
  auto packages =
      BaseName(path) == "uv.lock" ? project.Export() : project.Resolve(compile_arguments, old);
  if (packages.ok()) AddIndexLogins(settings, *packages);
  return packages;
}

}  // namespace

StatusOr<std::vector<ProjectPackage>> ReadProject(const std::string& path, const PythonSpec& spec,
                                                  const WheelTarget& target,
                                                  const Strings& compile_arguments,
                                                  const lock::PythonPlatform& old, const Uv& uv,
                                                  WheelFinder& finder, const Cache& cache) {
  auto packages = ListPackages(path, spec, target, compile_arguments, old, uv, finder, cache);
  if (!packages.ok()) return Error(packages.status()).In(BaseName(path));
  if (packages->empty()) {
    return Invalid("{} has no package for these hosts", BaseName(path))
        .Id(FindingId::kPythonEmpty)
        .Fix(
            "List what they need under the project's `dependencies`, be it a workspace's members, "
            "or name its `extras`.");
  }
  for (ProjectPackage& package : *packages) {
    // The project's lock decides the commit, whatever gpuform's lock had for the same branch.
    if (!package.source) continue;
    PythonRequirement& wanted = *package.source;
    if (BaseName(path) != "pyproject.toml" && wanted.is_git()) wanted.revision = package.commit;
  }
  return packages;
}

}  // namespace gpuform::controller
