#include "agent/repairing/remedies.h"

#include "common/text.h"

namespace gpuform::agent {
namespace {

// The stack's entry for the toolkit in `folder`. If it has none, one with `as_found` is added.
StatusOr<v1::Toolkit*> FindOrAddToolkit(const RepairNode& node, const std::string& folder,
                                        v1::Stack& stack) {
  ASSIGN_OR_RETURN(const UsableToolkit found, node.ReadToolkit(folder));
  for (v1::Toolkit& known : *stack.mutable_toolkits()) {
    if (known.version() != found.spec.version()) continue;
    if (node.RootOfToolkit(known) == found.root) return &known;
    return Refused("the host has two toolkits of CUDA {}", known.version());
  }
  v1::Toolkit* added = stack.add_toolkits();
  *added = found.spec;
  return added;
}

// The stack's entries for the units that the finding affects. Missing ones are added.
StatusOr<std::vector<v1::Service*>> FindOrAddServices(const v1::Finding& finding,
                                                      v1::Stack& stack) {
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
    // The service has shared the GPUs with other processes so far, so they are no obstacle.
    service.set_ignore_other_gpu_processes(true);
    services.push_back(&service);
  }
  if (services.empty()) return Refused("it is in a process that no unit starts");
  return services;
}

// A new cache epoch makes the change set a service's JIT caches aside.
Status ClearCaches(const v1::Finding& finding, const v1::Stack& live, v1::Stack& stack) {
  ASSIGN_OR_RETURN(const auto services, FindOrAddServices(finding, stack));
  for (v1::Service* service : services) {
    service->set_cache_epoch(1);
    for (const v1::Service& old : live.services()) {
      if (old.unit() == service->unit()) service->set_cache_epoch(old.cache_epoch() + 1);
    }
  }
  return OkStatus();
}

void AddHeaderBridge(const std::string& toolkit, const std::string& donor,
                     const std::string& header, v1::Stack& stack) {
  const bool is_bridged = Any(stack.headers(), [&](const v1::Headers& one) {
    return one.toolkit() == toolkit && Contains(one.need(), header);
  });
  if (is_bridged) return;
  v1::Headers& headers = *stack.add_headers();
  headers.set_toolkit(toolkit);
  headers.set_via(v1::Headers::BRIDGE);
  headers.set_from(donor);
  headers.add_need(Printable(header));
}

}  // namespace

Status AddRemedy(const RepairNode& node, const v1::Finding& finding, const v1::Stack& live,
                 v1::Stack& stack) {
  const v1::Remedy& remedy = finding.remedy();
  if (remedy.kind() == v1::Remedy::CLEAR) return ClearCaches(finding, live, stack);
  if (remedy.kind() == v1::Remedy::DRIVER) {
    stack.mutable_driver()->set_as_found(true);
    return OkStatus();
  }
  ASSIGN_OR_RETURN(v1::Toolkit* const toolkit, FindOrAddToolkit(node, remedy.toolkit(), stack));
  switch (remedy.kind()) {
    case v1::Remedy::REGISTER:
      if (remedy.names().empty()) toolkit->set_ldconfig(true);
      for (const std::string& soname : remedy.names()) {
        if (!Contains(stack.libraries(), soname)) stack.add_libraries(Printable(soname));
      }
      return OkStatus();
    case v1::Remedy::LEND: {
      ASSIGN_OR_RETURN(const v1::Toolkit* donor, FindOrAddToolkit(node, remedy.donor(), stack));
      for (const std::string& header : remedy.names())
        AddHeaderBridge(toolkit->version(), donor->version(), header, stack);
      return OkStatus();
    }
    case v1::Remedy::COMPLETE:
      // A toolkit that is not `as_found` gets the links that linkers expect.
      toolkit->set_as_found(false);
      return OkStatus();
    case v1::Remedy::DEFAULT:
      // Of two findings that ask for different defaults, the first wins.
      if (stack.default_toolkit() == live.default_toolkit())
        stack.set_default_toolkit(toolkit->version());
      return OkStatus();
    case v1::Remedy::USE: {
      ASSIGN_OR_RETURN(const auto services, FindOrAddServices(finding, stack));
      for (v1::Service* service : services) service->set_toolkit(toolkit->version());
      return OkStatus();
    }
    default:
      return Refused("this agent does not know its remedy");
  }
}

}  // namespace gpuform::agent
