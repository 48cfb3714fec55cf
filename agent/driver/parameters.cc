#include "agent/driver/parameters.h"

#include "agent/driver/kernels.h"
#include "common/file.h"

namespace gpuform::agent {
namespace {

std::string WithoutQuotes(std::string_view value) {
  const bool is_quoted = value.size() > 1 && value.starts_with('"') && value.ends_with('"');
  return std::string(is_quoted ? value.substr(1, value.size() - 2) : value);
}

std::string CanonicalParameterValue(const std::string& text) {
  std::string value = WithoutQuotes(text);
  if (Lower(value) == "y") return "1";
  if (Lower(value) == "n") return "0";
  char* end = nullptr;
  const int64_t number = std::strtoll(value.c_str(), &end, 0);
  // The core module shows a negative number as the unsigned one with the same 32 bits.
  return value.empty() || *end != '\0' ? value : std::to_string(static_cast<uint32_t>(number));
}

}  // namespace

std::string ModprobeSettings(const ModuleParameters& parameters) {
  std::string text = "# Written by gpuform, from the playbook's `driver`.\nblacklist nouveau\n";
  for (const v1::Driver::Parameter& one : parameters) {
    // Debian's `install` lines pass the options through a shell. The kernel drops quotes too.
    const char* quote = StrContains(one.value(), ";") ? "\"" : "";
    text += Format("options {0} {1}={3}{2}{3}\n", one.module(), one.name(), one.value(), quote);
  }
  return text;
}

std::optional<std::string> RunningValueOf(const Layout& layout,
                                          const v1::Driver::Parameter& parameter) {
  const auto shown = ReadFile(
      Format("{}/sys/module/{}/parameters/{}", layout.root, parameter.module(), parameter.name()));
  if (shown.ok()) return std::string(Trim(*shown));
  // The core module shows its own in /proc, without their prefix.
  constexpr std::string_view kPrefix = "NVreg_";
  if (parameter.module() != "nvidia" || !parameter.name().starts_with(kPrefix)) return std::nullopt;
  const std::string key = parameter.name().substr(kPrefix.size()) + ":";
  for (const std::string& line :
       Split(ReadTrimmed(layout.root + "/proc/driver/nvidia/params"), "\n")) {
    if (line.starts_with(key)) return WithoutQuotes(Trim(line.substr(key.size())));
  }
  return std::nullopt;
}

bool IsSameParameterValue(const std::string& a, const std::string& b) {
  return CanonicalParameterValue(a) == CanonicalParameterValue(b);
}

Strings DescribeWrongParameters(const Layout& layout, const ModuleParameters& parameters) {
  Strings wrong;
  for (const v1::Driver::Parameter& one : parameters) {
    const std::optional<std::string> running = RunningValueOf(layout, one);
    if (!running || IsSameParameterValue(*running, one.value())) continue;
    wrong.push_back(Format("{} of {} is {}, not {}", one.name(), one.module(),
                           running->empty() ? "empty" : Printable(*running), one.value()));
  }
  return wrong;
}

Status CheckParametersExist(const Layout& layout, const std::string& kernel,
                            const ModuleParameters& parameters) {
  const auto files = NvidiaModuleFiles(layout, kernel);
  for (const v1::Driver::Parameter& one : parameters) {
    if (!files.contains(one.module())) {
      return Refused("the driver has no module {}", one.module())
          .Id(FindingId::kDriverParameter)
          .Fix("{}", SpellingHint(one.module(), KeysOf(files)));
    }
    // Each line is NAME:description.
    Strings names;
    for (const std::string& line : Split(ModuleField(layout, files.at(one.module()), "parm"), "\n"))
      names.push_back(line.substr(0, line.find(':')));
    if (Contains(names, one.name())) continue;
    const auto closest = ClosestMatch(one.name(), names);
    return Refused("the module {} has no parameter {}", one.module(), one.name())
        .Id(FindingId::kDriverParameter)
        .Fix("{}", closest ? Format("Did you mean '{}'?", *closest)
                           : Format("`modinfo -F parm {}` lists them.", one.module()));
  }
  return OkStatus();
}

}  // namespace gpuform::agent
