#include <nlohmann/json.hpp>

#include "controller/cli/reports.h"

namespace gpuform {
namespace {

template <typename Items, typename Convert>
Json ListOf(const Items& items, Convert convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json Texts(const google::protobuf::RepeatedPtrField<std::string>& texts) {
  return Strings(texts.begin(), texts.end());
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json PlanJson(const v1::Plan& plan) {
  return {{"files", plan.files()},
          {"download_bytes", plan.download_bytes()},
          {"transfer_bytes", plan.transfer_bytes()},
          {"disk_bytes", plan.disk_bytes()},
          {"sonames", ListOf(plan.sonames(), [](const v1::Handover& one) -> Json {
             return {
                 {"soname", one.soname()}, {"from", OrNull(one.from())}, {"to", OrNull(one.to())}};
           })}};
}

Json HostJson(const HostReport& host) {
  const v1::Report& report = host.report;
  const bool heard = report.state() != v1::Report::UNREACHABLE;
  Json json = {{"host", host.host},
               {"generation", heard ? Json(report.generation()) : Json()},
               {"playbook", OrNull(report.playbook())},
               {"state", Lower(v1::Report::State_Name(report.state()))}};
  // Listing generations checks nothing, so it cannot tell the state.
  if (report.state() == v1::Report::STATE_UNSPECIFIED) {
    json.erase("state");
    json["generations"] = ListOf(report.generations(), [&](const v1::Generation& one) -> Json {
      return {{"number", one.number()},         {"active", one.number() == report.generation()},
              {"parent", one.parent()},         {"playbook", one.playbook()},
              {"created_at", one.created_at()}, {"actor", one.actor()},
              {"summary", one.summary()}};
    });
  }
  if (report.outcome() != v1::Report::OUTCOME_UNSPECIFIED) {
    json["outcome"] = Lower(v1::Report::Outcome_Name(report.outcome()));
  }
  json["changes"] = ListOf(report.changes(), [](const v1::Change& one) -> Json {
    return {
        {"resource", one.resource()}, {"summary", one.summary()}, {"paths", Texts(one.paths())}};
  });
  if (!report.plan().token().empty()) json["plan"] = PlanJson(report.plan());
  json["toolkits"] = ListOf(report.toolkits(), [](const v1::InstalledToolkit& one) -> Json {
    return {{"version", one.version()},
            {"release", one.release()},
            {"path", one.path()},
            {"source", one.source()},
            {"layout", one.layout()},
            {"default", one.is_default()},
            {"components", Texts(one.components())}};
  });
  json["bridges"] = ListOf(report.bridges(), [](const v1::Bridge& one) -> Json {
    return {{"toolkit", one.toolkit()},       {"component", one.component()},
            {"donor", one.donor()},           {"donor_release", one.donor_release()},
            {"reason", OrNull(one.reason())}, {"headers", Texts(one.headers())}};
  });
  json["checks"] = ListOf(report.checks(), [](const v1::Check& one) -> Json {
    return {{"id", one.id()},
            {"subject", one.subject()},
            {"result", Lower(v1::Check::Result_Name(one.result()))},
            {"cached", one.cached()},
            {"checked_at", one.checked_at()},
            {"evidence", one.evidence()}};
  });
  json["findings"] = ListOf(report.findings(), [](const v1::Finding& one) -> Json {
    return {{"id", one.id()},
            {"severity", Lower(v1::Finding::Severity_Name(one.severity()))},
            {"subject", one.subject()},
            {"summary", one.summary()},
            {"cause", one.cause()},
            {"fix", one.fix()},
            {"caused_by", Texts(one.caused_by())}};
  });
  return json;
}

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

Json RenderJson(const std::vector<HostReport>& reports) {
  return {{"hosts", ListOf(reports, HostJson)}};
}

}  // namespace gpuform
