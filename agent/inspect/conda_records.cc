#include "agent/inspect/conda_records.h"

#include <nlohmann/json.hpp>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

Strings StringsAt(const nlohmann::json& record, const char* key) {
  Strings strings;
  for (const nlohmann::json& item : record.contains(key) ? record[key] : nlohmann::json()) {
    if (item.is_string()) strings.push_back(item);
  }
  return strings;
}

StatusOr<Distribution> ReadCondaRecord(const PythonLocation& location, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  // Only the top level and its lists are kept. The hashes below them are most of the file.
  const auto is_shallow = [](int depth, nlohmann::json::parse_event_t event, nlohmann::json&) {
    return depth < 2 || (depth == 2 && event == nlohmann::json::parse_event_t::value);
  };
  const auto record = nlohmann::json::parse(text, is_shallow, false);
  const Strings name = StringsAt(record, "name");
  const Strings version = StringsAt(record, "version");
  if (name.empty() || version.empty()) return Corrupt("{} is damaged", path);
  Distribution package = {.name = ProjectName(name[0]),
                          .version = version[0],
                          .site = location.prefix,
                          .folder = path,
                          .is_conda = true};
  for (const std::string& line : StringsAt(record, "depends")) {
    // Such a name stands for a property of the host, as __glibc does.
    if (!line.starts_with("__")) package.requirements.push_back(Requirement::FromConda(line));
  }
  for (std::string& file : StringsAt(record, "files")) {
    // A package for every Python lists its files without the folder of this one.
    if (file.starts_with("site-packages/"))
      file = Format("lib/python{}/{}", location.version, file);
    if (!file.ends_with(".pyc")) package.files.push_back({std::move(file)});
  }
  return package;
}

}  // namespace

void ReadCondaRecords(PythonEnvironment& environment) {
  const std::string& prefix = environment.location.prefix;
  for (const std::string& name : ListFolder(prefix + "/conda-meta").value_or(Strings())) {
    if (!name.ends_with(".json")) continue;
    const std::string path = Format("{}/conda-meta/{}", prefix, name);
    auto package = ReadCondaRecord(environment.location, path);
    if (package.ok()) {
      environment.conda_packages.push_back(*std::move(package));
    } else {
      environment.unreadable.emplace(path, MessageOf(package.status()));
    }
  }
}

}  // namespace gpuform::agent
