#include "controller/sources/python_project.h"

#include "controller/playbook/text_file.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::hours kProjectDeadline{1};

// Runs uv on the project, with the settings in its pyproject.toml, and reads the lock that it
// writes.
StatusOr<std::vector<ProjectPackage>> RunUvOnProject(Strings arguments, Variables variables,
                                                     const std::string& path,
                                                     const PythonSpec& spec,
                                                     const WheelTarget& target, const Uv& uv) {
  arguments.insert(arguments.end(),
                   {"--quiet", "--project=" + Parent(path), "--output-file=pylock.toml"});
  for (const std::string& extra : spec.extras) arguments.push_back("--extra=" + extra);
  variables["UV_NO_CONFIG"] = "";
  RETURN_IF_ERROR(uv.Run(arguments, kProjectDeadline, variables).status());
  ASSIGN_OR_RETURN(const std::string text, ReadFile(uv.folder() + "/pylock.toml"));
  return ParsePylock(text, RealPath(uv.folder()).value_or(uv.folder()), target, {});
}

StatusOr<std::vector<ProjectPackage>> ResolvePyproject(
    const std::string& path, const PythonSpec& spec, const WheelTarget& target,
    const Strings& compile_arguments, const lock::PythonPlatform& old, const Uv& uv) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  ASSIGN_OR_RETURN(const PyprojectSettings settings, ParsePyproject(text, target.python));
  // uv prefers the versions that it finds in its output file.
  std::string pins = "lock-version = '1.0'\ncreated-by = 'gpuform'\n";
  if (old.wheels().empty()) pins += "packages = []\n";
  for (const lock::Wheel& pin : old.wheels())
    pins += Format("[[packages]]\nname = '{}'\nversion = '{}'\n", pin.name(), pin.version());
  RETURN_IF_ERROR(WriteFileAtomically(uv.folder() + "/pylock.toml", pins));
  Strings arguments = {"pip", "compile", path};
  arguments.insert(arguments.end(), compile_arguments.begin(), compile_arguments.end());
  Variables variables;
  // The playbook's `index` beats the project's, and that beats pip's.
  if (settings.has_default_index && spec.places.index.empty() && !spec.places.no_index)
    variables["UV_DEFAULT_INDEX"] = "";
  ASSIGN_OR_RETURN(auto packages, RunUvOnProject(arguments, variables, path, spec, target, uv));
  if (settings.is_package)
    packages.push_back({.source = PythonRequirement{.location = Parent(path)}});
  return packages;
}

StatusOr<std::vector<ProjectPackage>> ReadProjectLock(const std::string& path,
                                                      const PythonSpec& spec,
                                                      const WheelTarget& target, const Uv& uv) {
  if (BaseName(path) == "uv.lock")
    return RunUvOnProject({"export", "--frozen", "--no-default-groups"}, {}, path, spec, target,
                          uv);
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  return ParsePylock(text, Parent(path), target, spec.extras);
}

}  // namespace

StatusOr<std::vector<ProjectPackage>> ReadProject(const std::string& path, const PythonSpec& spec,
                                                  const WheelTarget& target,
                                                  const Strings& compile_arguments,
                                                  const lock::PythonPlatform& old, const Uv& uv) {
  const bool is_lock = BaseName(path) != "pyproject.toml";
  auto packages = is_lock ? ReadProjectLock(path, spec, target, uv)
                          : ResolvePyproject(path, spec, target, compile_arguments, old, uv);
  if (!packages.ok()) return Error(packages.status()).In(BaseName(path));
  for (ProjectPackage& package : *packages) {
    // The project's lock decides the commit, whatever gpuform's lock had for the same branch.
    if (is_lock && package.source && package.source->is_git())
      package.source->revision = package.commit;
  }
  return packages;
}

}  // namespace gpuform::controller
