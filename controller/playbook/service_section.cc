// Reads the `services` section of a stack.
#include "common/field_path.h"
#include "common/service_command.h"
#include "common/url.h"
#include "common/version.h"
#include "controller/playbook/duration.h"
#include "controller/playbook/inventory.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/sections.h"

namespace gpuform::controller {
namespace {

constexpr uint32_t kReadySeconds = 20 * 60;
constexpr uint32_t kSmokeSeconds = 5 * 60;
constexpr size_t kMaxInstances = 256;

std::string ReadUrl(const Yaml& value) {
  const auto url = value.Text();
  if (url && !ParseLoopbackUrl(*url)) {
    value.AddError(
        Format("'{}' is not on the node's own loopback. Write http://127.0.0.1:PORT/PATH, or the "
               "same with localhost or [::1].",
               RedactUrl(*url)));
  }
  return url.value_or("");
}

// Reads text that may hold control characters. It must be UTF-8 to go into a protocol buffer, and
// have no NUL to go into a process's environment.
std::string ReadFreeText(const Yaml& value) {
  std::string text = value.Text().value_or("");
  std::string visible = text;
  std::erase_if(visible, [](char c) { return (c > 0 && c < ' ') || c == '\x7f'; });
  if (Printable(visible) != visible) value.AddError("this text has a NUL, or is not UTF-8.");
  return text;
}

v1::Service::Request ReadReady(const Yaml& section) {
  const Fields fields = section.Keys({"get", "timeout", "status", "headers_file"});
  v1::Service::Request request;
  request.set_method("GET");
  request.set_url(ReadUrl(fields.Required("get")));
  request.set_headers_file(ReadNodePath(fields["headers_file"]));
  request.set_status(fields["status"].Number(100, 599).value_or(200));
  request.set_timeout_seconds(ReadSeconds(fields["timeout"], kReadySeconds));
  return request;
}

// Reads one entry of `expect.json`. A map holds tests, and any other value must be equal.
v1::Service::Field ReadExpectedField(const Yaml& key, const Yaml& value) {
  v1::Service::Field field;
  field.set_path(key.Text().value_or(""));
  if (!ParseFieldPath(field.path())) {
    key.AddError(
        Format("'{}' is not a field's path, such as choices[0].text.", Printable(field.path())));
  }
  if (!value.is_map()) {
    field.set_equals(value.AsJson());
    return field;
  }
  const Fields tests = value.Keys({"equals", "contains"});
  for (const auto& [name, wanted] : value.Pairs()) {
    // It is read from the pairs, since `equals: null` is a test too.
    if (name.Text() == "equals") field.set_equals(wanted.AsJson());
    if (name.Text() == "contains" && wanted.Text().value_or("").empty())
      name.AddError("`contains` needs some text, or any answer would pass.");
  }
  field.set_contains(ReadFreeText(tests["contains"]));
  return field;
}

v1::Service::Request ReadSmoke(const Yaml& section) {
  const Fields fields = section.Keys({"get", "post", "json", "headers_file", "expect"});
  const bool post = fields["post"].present();
  if (section.is_map() && post == fields["get"].present()) {
    section.AddError("a smoke request needs either `get` or `post`.");
  }
  v1::Service::Request request;
  request.set_method(post ? "POST" : "GET");
  request.set_url(ReadUrl(fields[post ? "post" : "get"]));
  if (fields["json"].present()) {
    if (!post) fields["json"].AddError("a body needs `post`.");
    request.set_body(fields["json"].AsJson());
    if (request.body().starts_with("\"{")) {
      fields["json"].AddError(
          "this would be sent as one string. Write it with no quotes around it.");
    }
  }
  request.set_headers_file(ReadNodePath(fields["headers_file"]));
  const Fields expect = fields["expect"].Keys({"status", "contains", "json", "within"});
  request.set_status(expect["status"].Number(100, 599).value_or(200));
  request.set_contains(ReadFreeText(expect["contains"]));
  for (const auto& [key, value] : expect["json"].Pairs())
    *request.add_fields() = ReadExpectedField(key, value);
  request.set_timeout_seconds(ReadSeconds(expect["within"], kSmokeSeconds));
  return request;
}

// Returns the names of the entry's units, with ".service" added if they lack that. There are
// several if the instance is a range.
Strings ReadUnits(const Yaml& value) {
  const auto text = value.Text();
  if (!text) return {};
  const std::string pattern = text->ends_with(".service") ? *text : *text + ".service";
  Strings units = {pattern};
  if (StrContains(pattern, "[")) {
    units = ExpandRanges(pattern).value_or(Strings());
    if (pattern.find('[') < pattern.find('@') || units.empty() || units.size() > kMaxInstances) {
      value.AddError(Format("'{}' is not a range of at most {} instances, such as vllm@[0-7].",
                            *text, kMaxInstances));
      return {};
    }
  }
  const bool other_kind = Any(Split(".socket .target .timer .mount .scope .slice .path", " "),
                              [&](const std::string& kind) { return text->ends_with(kind); });
  const auto is_bad = [](const std::string& unit) {
    return !IsWord(unit, ":._-@\\") || StrContains(".-@", unit.substr(0, 1)) ||
           unit.ends_with("@.service") || unit.size() > 255;
  };
  if (other_kind || Any(units, is_bad))
    value.AddError(Format("'{}' is not a service's name, such as sglang.service.", *text));
  return units;
}

std::string ReadAccount(const Yaml& value) {
  const auto name = value.Text();
  if (name && !IsAccountName(*name))
    value.AddError(Format("'{}' is not the name or number of a user or group.", Printable(*name)));
  return name.value_or("");
}

Strings ReadCommandWords(const Yaml& list) {
  Strings words;
  bool is_whole = true;
  for (const Yaml& word : list.AllItems()) {
    if (!word.present())
      list.AddError(R"(YAML reads null, ~ and nothing as no value. Write "null", "~" or "".)");
    is_whole &= word.Text().has_value();
    words.push_back(ReadFreeText(word));
  }
  if (list.is_scalar() && words[0].find_first_of(" \t\n") != std::string::npos) {
    list.AddError(
        "no shell splits `command`, so it cannot be one string. Write each word as an item of a "
        "list, as in [vllm, serve, /srv/model].");
  } else if (const Status valid = ValidateCommand(words); is_whole && !valid.ok()) {
    list.AddError(MessageOf(valid));
  }
  return words;
}

// Reads the keys that make gpuform write the unit.
void ReadCommand(const Fields& fields, v1::Service& service) {
  if (!fields["command"].present()) {
    for (const char* key : {"user", "group", "working_directory"}) {
      if (fields[key].present())
        fields[key].AddError(Format("`{}` needs `command`. Without one, the unit decides.", key));
    }
    return;
  }
  for (const std::string& word : ReadCommandWords(fields["command"])) service.add_command(word);
  if (!fields["user"].present())
    fields["command"].AddError("`command` needs `user`, the account that runs it.");
  if (service.as_found())
    fields["as_found"].AddError("a unit that gpuform writes from `command` cannot be `as_found`.");
  service.set_user(ReadAccount(fields["user"]));
  service.set_group(ReadAccount(fields["group"]));
  const Yaml folder = fields["working_directory"];
  service.set_working_directory(folder.Text() == "/" ? "/" : ReadNodePath(folder));
  if (!service.working_directory().empty() && !IsPlainUnitPath(service.working_directory()))
    folder.AddError(
        "systemd takes no folder with a backslash, a line break or a space at its end.");
}

void ReadEnvironment(const Yaml& section, v1::Service& service) {
  Variables sorted;
  for (const auto& [key, value] : section.Pairs()) {
    const std::string name = key.Text().value_or("");
    if (!IsWord(name, "_") || GlobMatches("[0-9]*", name)) {
      key.AddError(
          Format("'{}' is not a variable's name, which has letters, digits and '_'.", name));
    }
    sorted[name] = ReadFreeText(value);
  }
  for (const auto& [name, value] : sorted) {
    v1::Service::Variable& variable = *service.add_environment();
    variable.set_name(name);
    variable.set_value(value);
  }
}

std::string ReadPythonName(const Yaml& value, const v1::Stack& stack) {
  const auto name = value.Text();
  Strings names;
  for (const v1::Python& python : stack.python()) names.push_back(python.name());
  if (name && !Contains(names, *name)) {
    value.AddError(Format("no environment under `python` is named '{}'. {}", *name,
                          names.empty() ? "Add it there." : SpellingHint(*name, names)));
  }
  return name.value_or("");
}

Fields ServiceFields(const Yaml& entry) {
  return entry.Keys({"unit", "toolkit", "python", "command", "user", "group", "working_directory",
                     "environment", "restart", "other_gpu_processes", "ready", "smoke",
                     "as_found"});
}

// Reads the entry for one of its units. ${instance} is what follows the unit's @.
v1::Service ReadService(const Yaml& entry, const std::string& unit,
                        const std::function<std::string(const Yaml&)>& read_toolkit,
                        const v1::Stack& stack) {
  Variables variables = entry.variables() == nullptr ? Variables() : *entry.variables();
  if (const size_t at = unit.find('@'); at != std::string::npos) {
    variables["instance"] = unit.substr(at + 1, unit.rfind('.') - at - 1);
  } else if (unit.empty()) {
    // The unit's name is wrong, and that error is enough.
    variables.emplace("instance", "0");
  }
  const Fields fields = ServiceFields(entry.With(variables));
  v1::Service service;
  service.set_unit(unit);
  service.set_toolkit(read_toolkit(fields["toolkit"]));
  service.set_python(ReadPythonName(fields["python"], stack));
  service.set_as_found(fields["as_found"].Flag().value_or(false));
  ReadCommand(fields, service);
  ReadEnvironment(fields["environment"], service);
  service.set_never_restart(fields["restart"].Choice({"auto", "never"}) == "never");
  service.set_ignore_other_gpu_processes(
      fields["other_gpu_processes"].Choice({"block", "ignore"}) == "ignore");
  if (fields["ready"].present()) *service.mutable_ready() = ReadReady(fields["ready"]);
  if (fields["smoke"].present()) *service.mutable_smoke() = ReadSmoke(fields["smoke"]);
  return service;
}

}  // namespace

void ReadServices(const Yaml& list, const std::function<std::string(const Yaml&)>& read_toolkit,
                  v1::Stack& stack) {
  std::map<std::string, v1::Service> services;
  size_t bytes = 0;
  for (const Yaml& entry : list.List()) {
    const Yaml name = ServiceFields(entry).Required("unit");
    const Strings units = ReadUnits(name);
    // The rest of the entry is still read, for its errors.
    if (units.empty()) ReadService(entry, "", read_toolkit, stack);
    for (const std::string& unit : units) {
      const v1::Service service = ReadService(entry, unit, read_toolkit, stack);
      if (!services.emplace(unit, service).second)
        name.AddError(Format("{} is listed twice.", unit));
      bytes += service.SpaceUsedLong();
      if (bytes <= limits::kStackBytes) continue;
      return name.AddError(Format("with their instances, the services are over {}.",
                                  HumanBytes(limits::kStackBytes)));
    }
  }
  for (const auto& [unit, service] : services) *stack.add_services() = service;
}

}  // namespace gpuform::controller
