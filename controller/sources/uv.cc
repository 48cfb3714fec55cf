#include "controller/sources/uv.h"

#include <cerrno>
#include <thread>

#include "absl/strings/str_replace.h"
#include "common/process.h"
#include "common/python_version.h"
#include "common/url.h"
#include "controller/playbook/yaml.h"
#include "controller/sources/wheel_archive.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// These versions of uv are preferred, since a later series may change its options.
constexpr char kKnownVersions[] = "<0.14";
constexpr size_t kMaxErrorLength = 2000;
// Under `exclude_newer`, uv drops a file that has no upload time. Few vendors' indexes give one.
constexpr char kLongAgo[] = "1980-01-01T00:00:00Z";

// Returns the path of the uv program in the cache, fetching its wheel if need be.
StatusOr<std::string> UnpackUv(const lock::Wheel& pin, WheelFinder& finder, const Cache& cache) {
  const auto program = [&](const std::string& sha256) { return cache.Path(sha256) + ".uv"; };
  if (!pin.sha256().empty() && Exists(program(pin.sha256()))) return program(pin.sha256());
  ASSIGN_OR_RETURN(Wheel wheel, FindUv(finder, ControllerPlatform(), pin.version()));
  if (wheel.file == pin.file()) wheel.sha256 = pin.sha256();
  if (!wheel.sha256.empty() && Exists(program(wheel.sha256))) return program(wheel.sha256);
  RETURN_IF_ERROR(FetchWhole(wheel, cache));
  ASSIGN_OR_RETURN(const WheelArchive archive, WheelArchive::Open(wheel, {}, cache));
  const WheelArchive::Member* member = archive.Find("*.data/scripts/uv");
  if (member == nullptr) return Corrupt("{} does not hold the program uv", wheel.file);
  RETURN_IF_ERROR(archive.Extract(*member, program(wheel.sha256), 0755));
  return program(wheel.sha256);
}

// Joins uv's error output into one line, without warnings, tree-drawing or credentials.
std::string SummarizeUvErrors(const std::string& errors) {
  Strings words;
  for (const std::string& line : Split(errors, "\n")) {
    if (line.starts_with("warning:")) continue;
    for (const std::string& word : Split(line, " \t\r")) {
      if (!Contains(Strings{"×", "╰─▶", "├─▶", "│", "error:", "cause:"}, word))
        words.push_back(RedactUrl(word));
    }
  }
  const std::string text = Join(words, " ");
  if (text.size() <= kMaxErrorLength) return Printable(text);
  return Printable(text.substr(0, kMaxErrorLength / 4) + " ... " +
                   text.substr(text.size() - kMaxErrorLength * 3 / 4));
}

std::string HtmlEscape(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

}  // namespace

StatusOr<Wheel> FindUv(WheelFinder& finder, const std::string& platform,
                       const std::string& version) {
  const WheelTarget target = {platform, "3.12", kOldestGlibc};
  ASSIGN_OR_RETURN(const std::vector<Wheel> all, finder.Find("uv", [&](const Wheel& wheel) {
    return IsCompatible(wheel, target);
  }));
  const std::vector<Wheel> wheels = NewestFirst(all, target);
  for (const std::string& specifier : Strings{"==" + version, kKnownVersions, ""}) {
    for (const Wheel& wheel : wheels) {
      const PythonVersion one = PythonVersion::Of(wheel.version);
      if (!one.is_prerelease() && one.Meets(specifier).value_or(false)) return wheel;
    }
  }
  return Invalid("no index and no `find_links` has a wheel of uv for {}", platform)
      .Fix("Nodes install with uv. Put its wheel there: `pip download uv` gets it.");
}

StatusOr<std::string> FetchUvProgram(const std::string& specifier, WheelFinder& finder,
                                     const Cache& cache) {
  const WheelTarget target = {ControllerPlatform(), "3.12", kOldestGlibc};
  ASSIGN_OR_RETURN(const std::vector<Wheel> wheels, finder.Find("uv", [&](const Wheel& wheel) {
    return IsCompatible(wheel, target) &&
           PythonVersion::Of(wheel.version).Meets(specifier).value_or(false);
  }));
  const std::vector<Wheel> newest = NewestFirst(wheels, target);
  if (newest.empty()) {
    return Invalid("it requires uv {}, and no index has that", Printable(specifier))
        .Id(FindingId::kPythonResolve)
        .Fix("Change the project's required-version, or give its lock as a pylock.toml.");
  }
  lock::Wheel pin;
  pin.set_version(newest.front().version);
  return UnpackUv(pin, finder, cache);
}

StatusOr<std::unique_ptr<Uv>> Uv::Prepare(const lock::Wheel& pin, WheelFinder& finder,
                                          const Cache& cache) {
  ASSIGN_OR_RETURN(ScratchFolder scratch, cache.Scratch());
  std::unique_ptr<Uv> uv(new Uv(std::move(scratch)));
  auto program = UnpackUv(pin, finder, cache);
  if (absl::IsInvalidArgument(program.status())) {
    // The indexes may have uv only for the nodes' platform. An installed uv will do for resolving.
    if (const auto installed = FindProgram("uv", Environment("PATH")); installed.ok())
      program = installed;
  }
  ASSIGN_OR_RETURN(uv->program_, program);
  RETURN_IF_ERROR(uv->WritePinnedProjectsIndex(finder));
  RETURN_IF_ERROR(uv->SetEnvironment(finder));
  return uv;
}

// Writes a local index of the projects that the playbook lists under `indexes`. uv takes a project
// from the first index that has it, and this one comes first. So those projects come only from
// their own index, and no other project does.
Status Uv::WritePinnedProjectsIndex(WheelFinder& finder) const {
  RETURN_IF_ERROR(MakeFolders(folder() + "/index"));
  for (const auto& [project, index] : finder.places().index_by_project) {
    ASSIGN_OR_RETURN(const auto files, finder.Find(project, [](const Wheel&) { return true; }));
    if (files.empty()) {
      return Invalid("the index {} has no {}", RedactUrl(index), project)
          .Fix("Check the URL, or take the package off its list under `indexes`.");
    }
    std::string page;
    for (const Wheel& file : files) {
      page += Format("<a href=\"{}\" data-upload-time=\"{}\"{}{}>{}</a>\n",
                     HtmlEscape(file.address.url),
                     file.uploaded.empty() ? kLongAgo : HtmlEscape(file.uploaded),
                     file.requires_python.empty()
                         ? ""
                         : Format(" data-requires-python=\"{}\"", HtmlEscape(file.requires_python)),
                     file.yanked ? " data-yanked=\"\"" : "", file.file);
    }
    RETURN_IF_ERROR(MakeFolders(folder() + "/index/" + project));
    RETURN_IF_ERROR(
        WriteFileAtomically(folder() + "/index/" + project + "/index.html", page, 0600));
  }
  return OkStatus();
}

// URLs may hold logins, so they go in the environment: other users can read a command line.
Status Uv::SetEnvironment(WheelFinder& finder) {
  Strings indexes = {ToUrl(folder() + "/index")};
  Strings links;
  for (const std::string& place : finder.places().find_links) links.push_back(ToUrl(place));
  ASSIGN_OR_RETURN(const std::vector<Address> general, finder.Indexes());
  for (const Address& index : general) {
    const std::string path = LocalPath(index.url);
    if (path.empty() || !Glob(path + "*/index.html").empty()) {
      indexes.push_back(index.url);
      continue;
    }
    // A plain folder of wheels, or of folders of them.
    links.push_back(index.url);
    for (const std::string& below : Glob(path + "*/")) links.push_back(ToUrl(below));
  }
  Variables set = {{"UV_NO_CONFIG", "1"},
                   {"UV_PYTHON_DOWNLOADS", "never"},
                   {"UV_NO_PROGRESS", "1"},
                   {"UV_NO_WRAP", "1"},
                   {"NO_COLOR", "1"},
                   {"UV_CACHE_DIR", folder() + "/cache"},
                   {"UV_DEFAULT_INDEX", indexes.back()},
                   // 1980, the first day that a zip can hold: the same source gives the same wheel.
                   {"SOURCE_DATE_EPOCH", "315532800"}};
  indexes.pop_back();
  if (!indexes.empty()) set["UV_INDEX"] = Join(indexes, " ");
  if (!links.empty()) set["UV_FIND_LINKS"] = Join(links, ",");
  // A requirements file that names extra indexes was written for pip, which looks in them all.
  if (!finder.places().extra_indexes.empty()) set["UV_INDEX_STRATEGY"] = "unsafe-best-match";
  // On a system with no certificates, this setting would make uv fail even for a local folder.
  if (!Glob("/etc/ssl/certs/*").empty() || !Environment("SSL_CERT_DIR").empty() ||
      IsFolder("/etc/pki/tls"))
    set["UV_SYSTEM_CERTS"] = "1";
  const Address network_settings = WheelFinder::At("/");
  if (const std::string bundle = CaBundle(network_settings); !bundle.empty())
    set["SSL_CERT_FILE"] = bundle;
  if (!network_settings.proxy.empty())
    set["HTTPS_PROXY"] = set["HTTP_PROXY"] = network_settings.proxy;
  for (const std::string& variable : InheritedEnvironment()) {
    const std::string name = variable.substr(0, variable.find('='));
    const bool is_login =
        GlobMatches("UV_INDEX_*_USERNAME", name) || GlobMatches("UV_INDEX_*_PASSWORD", name);
    const bool configures_uv =
        name.starts_with("UV_") && !name.starts_with("UV_HTTP_") && !is_login;
    if (!configures_uv && !set.contains(name)) environment_.push_back(variable);
  }
  for (const auto& [name, value] : set) environment_.push_back(Format("{}={}", name, value));
  return OkStatus();
}

StatusOr<std::string> Uv::Run(const Strings& arguments, std::chrono::seconds deadline,
                              const Variables& variables, const std::string& program) const {
  Command command = {.arguments = {program.empty() ? program_ : program, "--directory", folder()},
                     .environment = environment_,
                     .deadline = deadline,
                     .own_session = false};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  std::erase_if(command.environment, [&](const std::string& one) {
    return variables.contains(one.substr(0, one.find('=')));
  });
  for (const auto& [name, value] : variables) {
    if (!value.empty()) command.environment.push_back(Format("{}={}", name, value));
  }
  auto ran = gpuform::Run(command);
  // exec fails with ETXTBSY while a process that has just unpacked uv still has it open for
  // writing.
  for (int tries = 0; tries < 100 && ErrnoOf(ran.status()) == ETXTBSY; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    ran = gpuform::Run(command);
  }
  ASSIGN_OR_RETURN(ProcessResult done, ran);
  if (done.exit_status == 0) return std::move(done.output);
  const std::string uv_error = SummarizeUvErrors(done.errors);
  if (StrContains(uv_error, "No interpreter found")) {
    return Refused("uv found no Python on the controller")
        .Fix("Install python3; any version will do.");
  }
  const bool network =
      StrContains(uv_error, "Failed to fetch") || StrContains(uv_error, "Request failed");
  if (network) {
    return Refused("{}", uv_error).Fix("Check the network, the index and any proxy (https_proxy).");
  }
  return Invalid("{}", uv_error);
}

}  // namespace gpuform::controller
