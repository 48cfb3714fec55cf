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
  if (report.outcome() != v1::Report::OUTCOME_UNSPECIFIED) {
    json["outcome"] = Lower(v1::Report::Outcome_Name(report.outcome()));
  }
  json["changes"] = ListOf(report.changes(), [](const v1::Change& one) -> Json {
    return {
        {"resource", one.resource()}, {"summary", one.summary()}, {"paths", Texts(one.paths())}};
  });
  if (!report.plan().token().empty()) json["plan"] = PlanJson(report.plan());
  json["toolkits"] = ListOf(report.toolkits(), [](const v1::InstalledToolkit& one) -> Json {
    return {{"version", one.version()},    {"release", one.release()},
            {"path", one.path()},          {"source", one.source()},
            {"default", one.is_default()}, {"components", Texts(one.components())}};
  });
  json["bridges"] = ListOf(report.bridges(), [](const v1::Bridge& one) -> Json {
    return {{"toolkit", one.toolkit()},
            {"component", one.component()},
            {"donor", one.donor()},
            {"donor_release", one.donor_release()},
            {"headers", Texts(one.headers())}};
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

}  // namespace

Json RenderJson(const std::vector<HostReport>& reports) {
  return {{"hosts", ListOf(reports, HostJson)}};
}

}  // namespace gpuform
