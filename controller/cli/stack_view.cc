#include "controller/cli/stack_view.h"

#include "common/redaction.h"
#include "common/report/json.h"
#include "common/service_command.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

Json WithoutEmpty(const Json& object) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (!value.empty()) kept[key] = value;
  }
  return kept;
}

// The first key gets `first_indent`, which has the dash of a list entry, and the others `indent`.
void AppendYaml(const Json& object, const std::string& first_indent, const std::string& indent,
                std::string& text) {
  const std::string* lead = &first_indent;
  for (const auto& [key, value] : object.items()) {
    text += Format("{}{}:", *std::exchange(lead, &indent), key);
    const bool of_objects = value.is_array() && !value.empty() && value[0].is_object();
    // A request's body is shown as it is sent.
    if (key == "json") {
      text += " " + value.dump() + "\n";
      continue;
    }
    text += value.is_object() || of_objects ? "\n" : " " + value.dump() + "\n";
    if (value.is_object()) AppendYaml(value, indent + "  ", indent + "  ", text);
    for (size_t i = 0; of_objects && i < value.size(); ++i)
      AppendYaml(value[i], indent + "  - ", indent + "    ", text);
  }
}

Json TrueOrNull(bool value) { return value ? Json(true) : Json(); }

bool LooksSecret(const v1::Service::Variable& variable) {
  const auto has_login = [](const std::string& word) { return RedactUrl(word) != word; };
  return SuggestsSecret(variable.name()) || Any(Split(variable.value(), " \t\n"), has_login);
}

Json DriverJson(const v1::Driver& driver) {
  Json shown = WithoutEmpty({{"version", driver.wanted()},
                             {"source", Lower(v1::Driver::Source_Name(driver.source()))},
                             {"locked", OrNull(driver.version())}});
  if (driver.source() == v1::Driver::COMPAT) return shown;
  shown["modules"] = driver.proprietary() ? "proprietary" : "open";
  for (const v1::Driver::Parameter& parameter : driver.parameters())
    shown["parameters"][parameter.module()][parameter.name()] = parameter.value();
  shown["persistence"] = !driver.no_persistence();
  shown["reboot"] = driver.never_reboot() ? "never" : "auto";
  return shown;
}

Json PythonJson(const v1::Python& python) {
  Json wheels = Json::object();
  for (const v1::Wheel& wheel : python.wheels()) {
    wheels[wheel.name()] =
        wheel.version() + (wheel.cuda().empty() ? "" : " for CUDA " + wheel.cuda());
  }
  return WithoutEmpty(
      {{"name", python.name()},
       {"as_found", TrueOrNull(python.as_found())},
       {"path", python.path()},
       {"version", python.version()},
       {"interpreter", OrNull(python.interpreter())},
       {"cuda", OrNull(python.cuda())},
       {"editable", StringList(python.editable())},
       {"imports", StringList(python.imports())},
       {"installer", python.as_found() ? Json() : Json("uv " + python.installer().version())},
       {python.as_found() ? "packages" : "locked", wheels}});
}

Json CommandJson(const v1::Service& service) {
  Strings words(service.command().begin(), service.command().end());
  for (const size_t index : SecretWordsOf(words)) words[index] = "(hidden)";
  return words;
}

Json ExpectedFieldsJson(const v1::Service::Request& request) {
  Json fields = Json::object();
  for (const v1::Service::Field& field : request.fields()) {
    Json& tests = fields[field.path()] = Json::object();
    if (!field.equals().empty()) tests["equals"] = Json::parse(field.equals(), nullptr, false);
    if (!field.contains().empty()) tests["contains"] = field.contains();
  }
  return fields;
}

Json ServiceJson(const v1::Service& service) {
  Json environment = Json::object();
  for (const v1::Service::Variable& variable : service.environment())
    environment[variable.name()] = LooksSecret(variable) ? "(hidden)" : variable.value();
  Json shown = WithoutEmpty(
      {{"unit", service.unit()},
       {"as_found", TrueOrNull(service.as_found())},
       {"toolkit", OrNull(service.toolkit())},
       {"python", OrNull(service.python())},
       {"user", OrNull(service.user())},
       {"group", OrNull(service.group())},
       {"working_directory", OrNull(service.working_directory())},
       {"command", CommandJson(service)},
       {"environment", environment},
       {"restart", service.never_restart() ? "never" : "auto"},
       {"other_gpu_processes", service.ignore_other_gpu_processes() ? "ignore" : "block"}});
  if (service.has_ready()) {
    const v1::Service::Request& ready = service.ready();
    shown["ready"] = WithoutEmpty({{"get", RedactUrl(ready.url())},
                                   {"headers_file", OrNull(ready.headers_file())},
                                   {"status", ready.status()},
                                   {"timeout", Format("{}s", ready.timeout_seconds())}});
  }
  if (service.has_smoke()) {
    const v1::Service::Request& smoke = service.smoke();
    shown["smoke"] = WithoutEmpty(
        {{Lower(smoke.method()), RedactUrl(smoke.url())},
         {"json", smoke.body().empty() ? Json() : Json::parse(smoke.body(), nullptr, false)},
         {"headers_file", OrNull(smoke.headers_file())},
         {"expect", WithoutEmpty({{"status", smoke.status()},
                                  {"contains", OrNull(smoke.contains())},
                                  {"json", ExpectedFieldsJson(smoke)},
                                  {"within", Format("{}s", smoke.timeout_seconds())}})}});
  }
  return shown;
}

}  // namespace

Json StackJson(const v1::Stack& stack) {
  const v1::Requirements& wanted = stack.requirements();
  const Json gpus = WithoutEmpty({{"count", OrNull(wanted.gpu_count())},
                                  {"compute_capability", OrNull(wanted.compute_capability())}});
  Json toolkits = ListOf(stack.toolkits(), [](const v1::Toolkit& one) {
    Json archives = Json::object();
    for (const v1::Artifact& artifact : one.artifacts())
      archives[artifact.component()] = artifact.version();
    return WithoutEmpty({{"version", one.release()},
                         {"source", one.source()},
                         {"as_found", TrueOrNull(one.as_found())},
                         {"path", OrNull(one.path())},
                         {"components", StringList(one.components())},
                         {"where_available", StringList(one.optional())},
                         {"ldconfig", one.ldconfig()},
                         {"locked", archives}});
  });
  for (const std::string& version : stack.retired())
    toolkits.push_back({{"version", version}, {"state", "absent"}});
  return WithoutEmpty(
      {{"requires", WithoutEmpty({{"gpus", gpus}, {"driver", OrNull(wanted.driver())}})},
       {"driver", stack.has_driver() ? DriverJson(stack.driver()) : Json()},
       {"toolkits", toolkits},
       {"default_toolkit", OrNull(stack.default_toolkit())},
       {"libraries", StringList(stack.libraries())},
       {"headers", ListOf(stack.headers(),
                          [](const v1::Headers& one) {
                            return WithoutEmpty({{"toolkit", one.toolkit()},
                                                 {"need", StringList(one.need())},
                                                 {"via", Lower(v1::Headers::Via_Name(one.via()))},
                                                 {"from", OrNull(one.from())}});
                          })},
       {"packages", StringList(stack.packages())},
       {"python", ListOf(stack.python(), PythonJson)},
       {"services", ListOf(stack.services(), ServiceJson)}});
}

std::string AsYaml(const Json& json) {
  std::string text;
  AppendYaml(json, "", "", text);
  return text;
}

}  // namespace gpuform::controller
