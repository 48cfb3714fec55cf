#include "agent/repairing/remedies.h"

#include "agent/host/identity.h"
#include "agent/inspect/existing_toolkit.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The stack's entry for the toolkit in `folder`, which is added as found if there is none.
StatusOr<v1::Toolkit*> ToolkitAt(const Layout& layout, const std::string& folder,
                                 v1::Stack& stack) {
  if (folder == "/usr") return Refused("that toolkit is spread over the system's folders");
  ASSIGN_OR_RETURN(const ExistingToolkit found,
                   ReadExistingToolkit(folder, [](auto&) { return false; }));
  if (found.version.empty()) return Refused("{} is not a CUDA toolkit of a known release", folder);
  if (IsWithin(found.root, layout.store))
    return Refused("{} is a playbook's, which the node has no record of; apply it again", folder);
  // Else that user could choose what every program on the host loads.
  for (const char* part : {"lib", "include"}) {
    const std::string place = Exists(found.Place(part)) ? found.Place(part) : found.root;
    if (const std::string open = WritableByOthers(place); !open.empty())
      return Refused("a user other than root can write {}", open);
  }
  const std::string usual = layout.Toolkit(found.version);
  const std::string path = RealPath(usual) == found.root ? "" : folder;
  for (v1::Toolkit& known : *stack.mutable_toolkits()) {
    if (known.version() != found.version) continue;
    if (RealPath(known.path().empty() ? usual : known.path()) == found.root) return &known;
    return Refused("the host has two toolkits of CUDA {}", found.version);
  }
  v1::Toolkit& toolkit = *stack.add_toolkits();
  toolkit.set_version(found.version);
  toolkit.set_release(found.version);
  toolkit.set_source("existing");
  toolkit.set_as_found(true);
  toolkit.set_path(Printable(path));
  return &toolkit;
}

// The stack's entries for the units that the finding affects.
StatusOr<std::vector<v1::Service*>> ServicesOf(const v1::Finding& finding, v1::Stack& stack) {
  if (finding.severity() != v1::Finding::ERROR)
    return Refused("it would restart a service for what is only a warning");
  std::vector<v1::Service*> services;
  for (const std::string& unit : finding.affects()) {
    if (!unit.ends_with(".service")) continue;
    auto& all = *stack.mutable_services();
    const auto known =
        std::find_if(all.begin(), all.end(), [&](auto& one) { return one.unit() == unit; });
    v1::Service& service = known == all.end() ? *all.Add() : *known;
    service.set_unit(unit);
    service.set_as_found(true);
    // It has shared the GPUs with them so far.
    service.set_ignore_other_gpu_processes(true);
    services.push_back(&service);
  }
  if (services.empty()) return Refused("it is in a process that no unit starts");
  return services;
}

Status ClearCaches(const v1::Finding& finding, const v1::Stack& live, v1::Stack& stack) {
  ASSIGN_OR_RETURN(const auto services, ServicesOf(finding, stack));
  for (v1::Service* service : services) {
    service->set_cache_epoch(1);
    for (const v1::Service& old : live.services()) {
      if (old.unit() == service->unit()) service->set_cache_epoch(old.cache_epoch() + 1);
    }
  }
  return OkStatus();
}

void Lend(const std::string& toolkit, const std::string& donor, const std::string& header,
          v1::Stack& stack) {
  if (Any(stack.headers(),
          [&](auto& one) { return one.toolkit() == toolkit && Contains(one.need(), header); }))
    return;
  v1::Headers& headers = *stack.add_headers();
  headers.set_toolkit(toolkit);
  headers.set_via(v1::Headers::BRIDGE);
  headers.set_from(donor);
  headers.add_need(Printable(header));
}

}  // namespace

Status AddRemedy(const Layout& layout, const v1::Finding& finding, const v1::Stack& live,
                 v1::Stack& stack) {
  const v1::Remedy& remedy = finding.remedy();
  if (remedy.kind() == v1::Remedy::CLEAR) return ClearCaches(finding, live, stack);
  ASSIGN_OR_RETURN(v1::Toolkit* const toolkit, ToolkitAt(layout, remedy.toolkit(), stack));
  switch (remedy.kind()) {
    case v1::Remedy::REGISTER:
      if (remedy.names().empty()) toolkit->set_ldconfig(true);
      for (const std::string& soname : remedy.names()) {
        if (!Contains(stack.libraries(), soname)) stack.add_libraries(Printable(soname));
      }
      return OkStatus();
    case v1::Remedy::LEND: {
      ASSIGN_OR_RETURN(const v1::Toolkit* donor, ToolkitAt(layout, remedy.donor(), stack));
      for (const std::string& header : remedy.names())
        Lend(toolkit->version(), donor->version(), header, stack);
      return OkStatus();
    }
    case v1::Remedy::COMPLETE:
      toolkit->set_as_found(false);
      return OkStatus();
    case v1::Remedy::DEFAULT:
      if (stack.default_toolkit() == live.default_toolkit())
        stack.set_default_toolkit(toolkit->version());
      return OkStatus();
    case v1::Remedy::USE: {
      ASSIGN_OR_RETURN(const auto services, ServicesOf(finding, stack));
      for (v1::Service* service : services) service->set_toolkit(toolkit->version());
      return OkStatus();
    }
    default:
      return Refused("this agent does not know its remedy");
  }
}

}  // namespace gpuform::agent
