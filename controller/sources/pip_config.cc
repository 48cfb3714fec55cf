#include "controller/sources/pip_config.h"

#include <map>

#include "common/folder.h"
#include "common/process.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

using PipSettings = std::map<std::string, std::string>;

// The files that pip reads. A later one overrides an earlier one.
Strings PipConfigFiles() {
  const std::string named = Environment("PIP_CONFIG_FILE");
  if (named == "/dev/null") return {};
  Strings files = {"/etc/xdg/pip/pip.conf", "/etc/pip.conf"};
  if (!Exists(named)) {
    const std::string home = Environment("HOME");
    const std::string xdg = Environment("XDG_CONFIG_HOME");
    files.push_back(home + "/.pip/pip.conf");
    files.push_back((xdg.empty() ? home + "/.config" : xdg) + "/pip/pip.conf");
  }
  if (const std::string venv = Environment("VIRTUAL_ENV"); !venv.empty()) {
    files.push_back(venv + "/pip.conf");
  }
  files.push_back(named);
  return files;
}

// Reads [global] and [install] of pip's files, and then the variables that override them.
PipSettings ReadPipSettings() {
  std::map<std::string, PipSettings> sections;
  for (const std::string& file : PipConfigFiles()) {
    std::string section;
    std::string* value = nullptr;
    for (const std::string& line : Split(ReadFile(file).value_or(""), "\r\n")) {
      const std::string text(Trim(line));
      const size_t sign = text.find_first_of("=:");
      if (text.empty() || text[0] == '#' || text[0] == ';') continue;
      if (value != nullptr && (line[0] == ' ' || line[0] == '\t')) {
        *value = std::string(Trim(*value + " " + text));
      } else if (text[0] == '[') {
        section = text;
        value = nullptr;
      } else if (sign != std::string::npos) {
        value = &sections[section][Join(Split(Lower(text.substr(0, sign)), " \t_-"), "-")];
        *value = Trim(text.substr(sign + 1));
      }
    }
  }
  PipSettings settings = sections["[install]"];
  settings.merge(sections["[global]"]);
  for (const auto& [key, variable] : std::initializer_list<std::pair<const char*, const char*>>{
           {"index-url", "UV_INDEX_URL"},
           {"index-url", "UV_DEFAULT_INDEX"},
           {"index-url", "PIP_INDEX_URL"},
           {"extra-index-url", "UV_EXTRA_INDEX_URL"},
           {"extra-index-url", "PIP_EXTRA_INDEX_URL"},
           {"cert", "PIP_CERT"},
           {"proxy", "PIP_PROXY"}}) {
    if (!Environment(variable).empty()) settings[key] = Environment(variable);
  }
  return settings;
}

// Reads the default index's URL from pip's help text, so that it follows a distribution's patch.
StatusOr<std::string> PipsDefaultIndex() {
  for (const Strings& start : {Strings{"python3", "-I", "-m", "pip"}, Strings{"pip3"}}) {
    const auto program = FindProgram(start[0], Environment("PATH") + ":" + kSystemPath);
    if (!program.ok()) continue;
    Command command = {.arguments = start, .environment = InheritedEnvironment()};
    command.arguments[0] = *program;
    command.arguments.insert(command.arguments.end(), {"download", "--help"});
    std::erase_if(command.environment, [](const auto& one) { return one.starts_with("COLUMNS="); });
    command.environment.emplace_back("COLUMNS=1000");
    const std::string help = RunOrFail(command).value_or("");
    const size_t option = help.find("--index-url <url>");
    for (const std::string& word : Split(help.substr(std::min(option, help.size())), " ()\n")) {
      if (StrContains(word, "://")) return word;
    }
  }
  return Invalid(
             "no Python package index is configured, and there is no pip to ask for its default")
      .Fix("Set PIP_INDEX_URL, name a `mirror` or `index`, or install pip.");
}

}  // namespace

StatusOr<std::vector<Address>> ConfiguredIndexes(const std::string& mirror) {
  PipSettings settings = ReadPipSettings();
  Strings urls = {mirror.empty() ? settings["index-url"] : mirror};
  if (urls[0].empty()) {
    ASSIGN_OR_RETURN(urls[0], PipsDefaultIndex());
  }
  if (mirror.empty()) {
    for (const std::string& url : Split(settings["extra-index-url"], " \t\n")) urls.push_back(url);
  }
  std::vector<Address> indexes;
  for (const std::string& url : urls) {
    indexes.push_back({UrlBelow(ToUrl(url), ""), settings["cert"], settings["proxy"]});
  }
  return indexes;
}

}  // namespace gpuform::controller
