#include "controller/cli/stack_view.h"

#include "common/report/json.h"

namespace gpuform {
namespace {

Json WithoutEmpty(const Json& object) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (!value.empty()) kept[key] = value;
  }
  return kept;
}

void AppendYaml(const Json& object, const std::string& first, const std::string& indent,
                std::string& text) {
  const std::string* lead = &first;
  for (const auto& [key, value] : object.items()) {
    text += Format("{}{}:", *std::exchange(lead, &indent), key);
    const bool of_objects = value.is_array() && !value.empty() && value[0].is_object();
    text += value.is_object() || of_objects ? "\n" : " " + value.dump() + "\n";
    if (value.is_object()) AppendYaml(value, indent + "  ", indent + "  ", text);
    for (size_t i = 0; of_objects && i < value.size(); ++i)
      AppendYaml(value[i], indent + "  - ", indent + "    ", text);
  }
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
                         {"path", OrNull(one.path())},
                         {"components", Texts(one.components())},
                         {"where_available", Texts(one.optional())},
                         {"ldconfig", one.ldconfig()},
                         {"locked", archives}});
  });
  for (const std::string& version : stack.retired())
    toolkits.push_back({{"version", version}, {"state", "absent"}});
  return WithoutEmpty(
      {{"requires", WithoutEmpty({{"gpus", gpus}, {"driver", OrNull(wanted.driver())}})},
       {"toolkits", toolkits},
       {"default_toolkit", OrNull(stack.default_toolkit())},
       {"libraries", Texts(stack.libraries())},
       {"headers", ListOf(stack.headers(),
                          [](const v1::Headers& one) {
                            return WithoutEmpty({{"toolkit", one.toolkit()},
                                                 {"need", Texts(one.need())},
                                                 {"via", Lower(v1::Headers::Via_Name(one.via()))},
                                                 {"from", OrNull(one.from())}});
                          })},
       {"packages", Texts(stack.packages())}});
}

std::string AsYaml(const Json& json) {
  std::string text;
  AppendYaml(json, "", "", text);
  return text;
}

}  // namespace gpuform
