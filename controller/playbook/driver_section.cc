// Reads the `driver` section of a stack.
#include "common/cuda_releases.h"
#include "controller/playbook/scalars.h"
#include "controller/playbook/sections.h"

namespace gpuform::controller {
namespace {

// A smaller number is taken for a CUDA version.
constexpr uint32_t kLowestBranch = 100;
// The kernel refuses a longer text as the value of a module's parameter.
constexpr size_t kMaxParameterBytes = 1023;
// What a value may have besides letters and digits. With none of these can it end its line of
// modprobe.d, begin a comment or another parameter there, or leave its quotes.
constexpr char kValueCharacters[] = "._-+=;:,/@";

// Returns a branch, such as 580, or a full version as NVIDIA spells it. Empty after an error.
std::string ReadDriverVersion(const Yaml& value) {
  const auto written = value.Text();
  if (!written) return "";
  const std::string text(Trim(*written));
  // No driver has the version 580.0, so that is branch 580 written by a tool as a decimal.
  const Version version = Version::Of(ParseWholeNumber(text) ? Split(text, ".")[0] : text);
  if (version.size() == 0 || version.size() > 3) {
    value.AddError(Format(
        "'{}' is not a driver's version. Write a branch, such as 580, or a full version, such as "
        "580.95.05.",
        text));
    return "";
  }
  if (version[0] < kLowestBranch) {
    const uint32_t branch = DriverReleasedWith(Version::Of(text));
    value.AddError(Format("'{}' is not a driver's version. {}", text,
                          branch == 0 ? "Write a branch, such as 580."
                                      : Format("CUDA {} came with {}.", text, branch)));
    return "";
  }
  if (version.size() == 2 && Split(text, ".")[1].size() == 1) {
    value.AddError(Format(
        "no driver has the version {0}. If a tool made that of {0}0, put the version in quotes.",
        text));
    return "";
  }
  std::string spelled = std::to_string(version[0]);
  for (size_t i = 1; i < version.size(); ++i) spelled += Format(".{:02}", version[i]);
  return spelled;
}

// Returns the value as the kernel reads it. Empty after an error.
std::string ReadParameterValue(const Yaml& key, const Yaml& value) {
  if (!value.present()) key.AddError("expected a value after this parameter.");
  const auto written = value.Text();
  if (!written) return "";
  std::string_view text = Trim(*written);
  // People copy a value from modprobe.d with its quotes.
  if (text.size() > 1 && text.starts_with('"') && text.ends_with('"'))
    text = text.substr(1, text.size() - 2);
  // The driver's switches are numbers, and the kernel would refuse `true` for one.
  if (const auto flag = ParseFlag(text)) return *flag ? "1" : "0";
  if (text.size() > kMaxParameterBytes) {
    value.AddError(Format("the kernel takes a value of at most {} bytes.", kMaxParameterBytes));
  } else if (!IsWord(text, kValueCharacters)) {
    value.AddError(
        Format("a parameter's value has only letters, digits and any of {}, with no "
               "spaces, and is not empty.",
               kValueCharacters));
  } else {
    return std::string(text);
  }
  return "";
}

// The kernel does not tell '-' from '_' in the names of modules and parameters.
std::string WithUnderscores(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

void ReadModuleParameters(const Yaml& section, v1::Driver& driver) {
  const Strings modules = {"nvidia", "nvidia_drm", "nvidia_modeset", "nvidia_peermem",
                           "nvidia_uvm"};
  // Sorted, so that reordering the playbook changes nothing on a node.
  std::map<std::pair<std::string, std::string>, std::string> values;
  for (const auto& [module_key, parameters] : section.Pairs()) {
    const std::string module = WithUnderscores(module_key.Text().value_or(""));
    if (!Contains(modules, module)) {
      module_key.AddError(Format("'{}' is not one of the driver's modules. {}", module,
                                 SpellingHint(module, modules)));
      continue;
    }
    for (const auto& [key, value] : parameters.Pairs()) {
      const std::string name = WithUnderscores(key.Text().value_or(""));
      if (!IsWord(name, "_")) {
        key.AddError("a parameter's name has only letters, digits and '_'.");
      } else if (!values.emplace(std::pair(module, name), ReadParameterValue(key, value)).second) {
        key.AddError(Format("{} of {} is given twice.", name, module));
      }
    }
  }
  for (const auto& [key, value] : values) {
    v1::Driver::Parameter& parameter = *driver.add_parameters();
    parameter.set_module(key.first);
    parameter.set_name(key.second);
    parameter.set_value(value);
  }
}

void ReadPackagedDriver(const Fields& fields, v1::Driver& driver) {
  driver.set_proprietary(fields["modules"].Choice({"open", "proprietary"}) == "proprietary");
  ReadModuleParameters(fields["parameters"], driver);
  driver.set_no_persistence(!fields["persistence"].Flag().value_or(true));
  driver.set_never_reboot(fields["reboot"].Choice({"auto", "never"}) == "never");
  if (fields["mirror"].present()) {
    fields["mirror"].AddError(
        "`mirror` goes with `source: compat`. Packages come from the node's own repositories.");
  }
}

void ReadCompatDriver(const Fields& fields, const std::string& folder, StackSpec& spec) {
  spec.stack.mutable_driver()->set_source(v1::Driver::COMPAT);
  spec.driver.mirror = ReadMirror(fields["mirror"], folder);
  for (const char* key : {"modules", "parameters", "persistence"}) {
    if (!fields[key].present()) continue;
    fields[key].AddError(Format(
        "`{}` has no meaning with `source: compat`, which leaves the kernel's modules alone.",
        key));
  }
  // Either choice holds, since these libraries never need a reboot.
  fields["reboot"].Choice({"auto", "never"});
}

}  // namespace

void ReadDriver(const Yaml& section, const std::string& folder, StackSpec& spec) {
  if (!section.present()) return;
  v1::Driver& driver = *spec.stack.mutable_driver();
  spec.driver.where = section.Where();
  if (section.is_scalar()) {
    driver.set_wanted(ReadDriverVersion(section));
  } else {
    const Fields fields = section.Keys(
        {"version", "source", "mirror", "modules", "parameters", "persistence", "reboot"});
    driver.set_wanted(ReadDriverVersion(fields.Required("version")));
    if (fields["source"].Choice({"packages", "compat"}) == "compat") {
      ReadCompatDriver(fields, folder, spec);
    } else {
      ReadPackagedDriver(fields, driver);
    }
  }
  if (Version::Of(driver.wanted()).size() > 1) driver.set_version(driver.wanted());
}

}  // namespace gpuform::controller
