#include "controller/playbook/python_spec.h"

#include "common/folder.h"
#include "common/percent_decode.h"
#include "common/python_version.h"
#include "common/sha256.h"
#include "common/url.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/text_file.h"

namespace gpuform::controller {
namespace {

constexpr int kMaxIncludeDepth = 8;

bool IsArchive(std::string_view name) {
  return Any(Strings{".whl", ".tar.gz", ".tgz", ".zip"},
             [&](const std::string& ending) { return name.ends_with(ending); });
}

// Removes "[a,b]" from the end of `text`, and returns it. Empty if there is none.
std::string TakeExtras(std::string& text) {
  const size_t open = text.rfind('[');
  if (!text.ends_with(']') || open == std::string::npos) return "";
  std::string extras = Join(Split(text.substr(open), " \t"), "");
  text = std::string(Trim(text.substr(0, open)));
  return extras;
}

// Parses git+URL[@revision][#egg=NAME&subdirectory=FOLDER].
Status ParseRepository(const std::string& text, PythonRequirement& requirement) {
  const std::string scheme = text.substr(0, text.find("://"));
  if (!Contains(Strings{"git+https", "git+http", "git+ssh", "git+git", "git+file"}, scheme)) {
    return Invalid(
        "'{}' is not a git repository. Name a checkout's folder, or the URL of an archive.",
        RedactUrl(text));
  }
  const size_t fragment = std::min(text.find('#'), text.size());
  std::string& url = requirement.location = text.substr(0, fragment);
  const size_t at_sign = url.rfind('@');
  if (at_sign != std::string::npos && at_sign > url.find('/', scheme.size() + 3)) {
    requirement.revision = PercentDecode(url.substr(at_sign + 1));
    url.erase(at_sign);
    if (!IsWord(requirement.revision, "._-+/") || requirement.revision.starts_with('-'))
      return Invalid("'{}' does not end in a branch, a tag or a commit.", RedactUrl(text));
  }
  for (const std::string& option : Split(text.substr(fragment), "#&")) {
    std::string value = PercentDecode(option.substr(option.find('=') + 1));
    if (option.starts_with("subdirectory=")) {
      requirement.subdirectory = Join(Split(value, "/"), "/");
      if (!IsSafeRelativePath(requirement.subdirectory))
        return Invalid("'{}' is not a folder in a repository.", Printable(value));
    } else if (option.starts_with("egg=") && requirement.name.empty()) {
      requirement.extras += TakeExtras(value);
    }
  }
  return OkStatus();
}

// Sets the location of a requirement that is a URL or a path, and its name if it is a wheel.
Status ParseLocation(const std::string& text, const std::string& folder,
                     PythonRequirement& requirement) {
  const std::string shown = RedactUrl(text);
  if (GlobMatches("*+*://*", text.substr(0, text.find('/') + 2)))
    return ParseRepository(text, requirement);
  std::string location = text;
  if (StrContains(text, "://")) {
    location = text.substr(0, text.find('#'));
    if (const size_t hash = text.find("#sha256="); hash != std::string::npos) {
      requirement.hashes.push_back(Lower(text.substr(hash + 8, 64)));
    }
  }
  requirement.location = ResolveLocation(location, folder);
  const std::string file = requirement.FileName();
  if (requirement.is_local() && !Exists(requirement.location)) {
    return Invalid("there is no {} on the controller.", requirement.location);
  }
  if (!IsArchive(file) && !(requirement.is_local() && IsFolder(requirement.location))) {
    return Invalid("'{}' is not a wheel, a source archive or a source folder.", shown);
  }
  if (!file.ends_with(".whl")) return OkStatus();
  const Strings fields = Split(file, "-");
  if (fields.size() < 5 || !IsWord(file, "._+-!") || !PythonVersion::Parse(fields[1])) {
    return Invalid("'{}' is not a wheel's name, such as demo-1.0-py3-none-any.whl.", file);
  }
  if (!requirement.name.empty() && requirement.name != ProjectName(fields[0])) {
    return Invalid("{} is not a wheel of {}.", file, requirement.name);
  }
  requirement.name = ProjectName(fields[0]);
  return OkStatus();
}

// Reads a requirements file, and those that it includes, into a PythonSpec.
class RequirementsReader {
 public:
  explicit RequirementsReader(PythonSpec& spec) : spec_(spec) {}

  // Adds the file's requirements to `list`. An error in one line goes to `problems`, and reading
  // goes on.
  Status Read(const std::string& path, std::vector<PythonRequirement>& list, int depth) {
    if (const size_t scheme = path.find("://"); scheme != std::string::npos) {
      return Invalid("{} is a URL. Download it, and name the file.",
                     RedactUrl(path.substr(path.rfind('/', scheme) + 1)));
    }
    if (depth > kMaxIncludeDepth) return Invalid("{} includes itself.", path);
    if (++files_ > limits::kRequirementFiles || bytes_ > limits::kFileBytes) {
      return Invalid("this includes over {} files or {} in all.", limits::kRequirementFiles,
                     HumanBytes(limits::kFileBytes));
    }
    ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
    bytes_ += text.size();
    AddOnce(spec_.requirement_files, path);
    std::string logical_line;
    int number = 0;
    for (size_t at = 0; at <= text.size() && problems.size() <= limits::kProblems;) {
      const size_t end = std::min(text.find('\n', at), text.size());
      const std::string line = " " + std::string(Trim(text.substr(at, end - at)));
      at = end + 1;
      ++number;
      logical_line += line.substr(0, std::min(line.find(" #"), line.find("\t#")));
      if (logical_line.ends_with('\\')) {
        logical_line.pop_back();
        if (at <= text.size()) continue;
      }
      const Status read = ReadLine(std::string(Trim(logical_line)), Parent(path), list, depth);
      if (!read.ok()) problems.push_back(Format("{}:{}: {}", path, number, MessageOf(read)));
      logical_line.clear();
    }
    return OkStatus();
  }

  Strings problems;

 private:
  Status ReadLine(const std::string& line, const std::string& folder,
                  std::vector<PythonRequirement>& list, int depth) {
    if (line.empty()) return OkStatus();
    if (line[0] == '-') return ReadOption(line, folder, list, depth);
    const size_t options = std::min(line.find(" --"), line.size());
    ASSIGN_OR_RETURN(PythonRequirement one, ParseRequirement(line.substr(0, options), folder));
    for (const std::string& word : Split(line.substr(options), " \t=")) {
      if (word == "--hash") continue;
      if (!word.starts_with("sha256:") || !IsSha256(word.substr(7))) {
        return Invalid("only --hash=sha256:... may follow a requirement, not '{}'.", word);
      }
      one.hashes.push_back(word.substr(7));
    }
    list.push_back(one);
    return OkStatus();
  }

  Status ReadOption(const std::string& line, const std::string& folder,
                    std::vector<PythonRequirement>& list, int depth) {
    const std::string name =
        line.substr(0, line.starts_with("--") ? line.find_first_of(" \t=") : 2);
    const std::string value(Trim(line.substr(
        std::min(line.size(), name.size() + (line.compare(name.size(), 1, "=") == 0 ? 1 : 0)))));
    const auto is_option = [&](const char* brief, const char* full) {
      return (name == brief || name == full) && !value.empty();
    };
    const std::string place = ResolveLocation(value, folder);
    if (is_option("-r", "--requirement")) return Read(place, list, depth + 1);
    if (is_option("-c", "--constraint")) return Read(place, spec_.constraints, depth + 1);
    if (is_option("-e", "--editable")) {
      return ReadEditableLine(value, folder, list);
    }
    if (is_option("-i", "--index-url")) {
      spec_.places.index = place;
    } else if (is_option("", "--extra-index-url")) {
      spec_.places.extra_indexes.push_back(place);
    } else if (is_option("-f", "--find-links")) {
      spec_.places.find_links.push_back(place);
    } else if (name == "--no-index") {
      spec_.places.no_index = true;
    } else if (!Contains(Strings{"--require-hashes", "--prefer-binary", "--only-binary"}, name)) {
      return Invalid("gpuform cannot act on '{}'. Remove it.", name);
    }
    return OkStatus();
  }

  // `uv export` writes "-e ." for the project itself. Hosts get a wheel that is built from it.
  static Status ReadEditableLine(const std::string& value, const std::string& folder,
                                 std::vector<PythonRequirement>& list) {
    const auto one = ParseRequirement(StrContains(value, "/") ? value : "./" + value, folder);
    if (!one.ok()) {
      return Invalid("{} A checkout on the node belongs under the playbook's `editable`.",
                     MessageOf(one.status()));
    }
    list.push_back(*one);
    return OkStatus();
  }

  PythonSpec& spec_;
  size_t files_ = 0;
  size_t bytes_ = 0;
};

Status AddProjectFile(const std::string& path, PythonSpec& spec) {
  RETURN_IF_ERROR(ReadTextFile(path).status());
  AddOnce(spec.projects, path);
  AddOnce(spec.requirement_files, path);
  if (BaseName(path) != "uv.lock") return OkStatus();
  const std::string project = Parent(path) + "/pyproject.toml";
  if (!Exists(project)) return Invalid("uv reads {} only with its pyproject.toml beside it", path);
  AddOnce(spec.requirement_files, project);
  return OkStatus();
}

}  // namespace

std::string PythonRequirement::FileName() const {
  if (is_git()) {
    return Format("{}@{}{}{}", BaseName(UrlWithoutSecrets(location)),
                  revision.empty() ? "HEAD" : revision, subdirectory.empty() ? "" : ":",
                  subdirectory);
  }
  if (is_local()) return BaseName(location);
  return PercentDecode(BaseName(location.substr(0, location.find('?'))));
}

std::string PythonRequirement::Line(const std::string& place) const {
  const std::string start = name + extras;
  return Format("{}{}{}{}", start, place.empty() || start.empty() ? specifier : " @ ", place,
                marker.empty() ? "" : " ; " + marker);
}

std::string ResolveLocation(const std::string& text, const std::string& folder) {
  if (text.starts_with("file:///")) return ResolveLocation(PercentDecode(text.substr(7)), folder);
  if (StrContains(text, "://")) return text;
  Strings parts;
  for (const std::string& part : Split(text.starts_with('/') ? text : folder + "/" + text, "/")) {
    if (part == ".." && !parts.empty()) parts.pop_back();
    if (part != "." && part != "..") parts.push_back(part);
  }
  return "/" + Join(parts, "/");
}

StatusOr<PythonRequirement> ParseRequirement(std::string_view line, const std::string& folder) {
  PythonRequirement requirement;
  // A URL may hold a semicolon, so its marker is set off by a space.
  const size_t marker_start =
      StrContains(line, "://") ? std::min(line.find(" ;"), line.find("; ")) : line.find(';');
  std::string text(Trim(line.substr(0, marker_start)));
  if (marker_start != std::string_view::npos)
    requirement.marker = Trim(line.substr(line.find(';', marker_start) + 1));
  const Status malformed = Invalid(
      "'{}' is not a requirement, such as torch==2.9.1, a wheel's URL or a path. Inside [ ], put "
      "one that has a comma in quotes.",
      RedactUrl(Trim(line)));
  const bool is_one_printable_line =
      !StrContains(Printable(line), "\\x") && !StrContains(line, "\n");
  if (text.empty() || !is_one_printable_line) return malformed;

  const size_t at_sign = text.find('@');
  const bool named = at_sign < text.find_first_of("/:");
  if (!named && (StrContains(text, "/") || text[0] == '.' || IsArchive(text))) {
    requirement.extras = TakeExtras(text);
    RETURN_IF_ERROR(ParseLocation(text, folder, requirement));
    return requirement;
  }
  const size_t end = std::min(named ? at_sign : text.find_first_of("<>=!~("), text.size());
  std::string name(Trim(text.substr(0, end)));
  requirement.extras = TakeExtras(name);
  if (!IsWord(name, "._-") || !IsWord(name.substr(0, 1), "")) return malformed;
  requirement.name = ProjectName(name);
  if (named) {
    RETURN_IF_ERROR(ParseLocation(std::string(Trim(text.substr(end + 1))), folder, requirement));
    return requirement;
  }
  requirement.specifier = Join(Split(text.substr(end), " \t()"), "");
  if (!PythonVersion().Meets(requirement.specifier).has_value()) return malformed;
  return requirement;
}

Strings ReadRequirementsFile(const std::string& path, PythonSpec& spec) {
  const std::string name = BaseName(path);
  if (Contains(Strings{"poetry.lock", "pdm.lock", "Pipfile.lock"}, name))
    return {Format("gpuform cannot read {}. Export it as pylock.toml or requirements.txt.", name)};
  RequirementsReader file(spec);
  const bool is_project = (name == "uv.lock" || name.ends_with(".toml")) && path.starts_with('/');
  const Status read = is_project ? AddProjectFile(path, spec) : file.Read(path, spec.packages, 0);
  return read.ok() ? file.problems : Strings{MessageOf(read) + "."};
}

}  // namespace gpuform::controller
