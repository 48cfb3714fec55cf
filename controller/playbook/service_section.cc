// Reads the `services` section of a stack.
#include "common/url.h"
#include "common/version.h"
#include "controller/playbook/duration.h"
#include "controller/playbook/sections.h"

namespace gpuform::controller {
namespace {

constexpr uint32_t kReadySeconds = 20 * 60;
constexpr uint32_t kSmokeSeconds = 5 * 60;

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
  const Fields expect = fields["expect"].Keys({"status", "contains", "within"});
  request.set_status(expect["status"].Number(100, 599).value_or(200));
  request.set_contains(ReadFreeText(expect["contains"]));
  request.set_timeout_seconds(ReadSeconds(expect["within"], kSmokeSeconds));
  return request;
}

// Returns the unit's name, with ".service" added if it lacks that.
std::string ReadUnit(const Yaml& value) {
  const auto text = value.Text();
  if (!text) return "";
  const std::string unit = text->ends_with(".service") ? *text : *text + ".service";
  const bool other_kind = Any(Split(".socket .target .timer .mount .scope .slice .path", " "),
                              [&](const std::string& kind) { return text->ends_with(kind); });
  if (!IsWord(unit, ":._-@\\") || StrContains(".-@", unit.substr(0, 1)) || other_kind ||
      unit.ends_with("@.service") || unit.size() > 255) {
    value.AddError(Format("'{}' is not a service's name, such as sglang.service.", *text));
  }
  return unit;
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

}  // namespace

void ReadServices(const Yaml& list, const std::function<std::string(const Yaml&)>& read_toolkit,
                  v1::Stack& stack) {
  std::map<std::string, v1::Service> services;
  for (const Yaml& entry : list.List()) {
    const Fields fields = entry.Keys({"unit", "toolkit", "python", "environment", "restart",
                                      "other_gpu_processes", "ready", "smoke", "as_found"});
    v1::Service service;
    service.set_unit(ReadUnit(fields.Required("unit")));
    service.set_toolkit(read_toolkit(fields["toolkit"]));
    service.set_python(ReadPythonName(fields["python"], stack));
    service.set_as_found(fields["as_found"].Flag().value_or(false));
    ReadEnvironment(fields["environment"], service);
    service.set_never_restart(fields["restart"].Choice({"auto", "never"}) == "never");
    service.set_ignore_other_gpu_processes(
        fields["other_gpu_processes"].Choice({"block", "ignore"}) == "ignore");
    if (fields["ready"].present()) *service.mutable_ready() = ReadReady(fields["ready"]);
    if (fields["smoke"].present()) *service.mutable_smoke() = ReadSmoke(fields["smoke"]);
    if (!service.unit().empty() && !services.emplace(service.unit(), service).second) {
      fields["unit"].AddError(Format("{} is listed twice.", service.unit()));
    }
  }
  for (const auto& [unit, service] : services) *stack.add_services() = service;
}

}  // namespace gpuform::controller
