#include "agent/engine/adoption.h"

#include "agent/diagnose/failed_checks.h"
#include "agent/doctor/description.h"
#include "agent/host/machine.h"
#include "agent/inspect/gpus.h"
#include "agent/planning/planner.h"
#include "agent/verifying/verifier.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

template <typename List, typename Predicate>
void EraseIf(List& list, Predicate predicate) {
  list.erase(std::remove_if(list.begin(), list.end(), predicate), list.end());
}

// Has the stack require the GPUs that the node has, and at least its driver's branch.
void RequireGpus(const probe::Gpus& gpus, v1::Stack& stack) {
  if (gpus.gpus().empty()) return;
  v1::Requirements& wanted = *stack.mutable_requirements();
  wanted.set_gpu_count(std::to_string(gpus.gpus_size()));
  const uint32_t capability = gpus.gpus(0).capability();
  if (capability != 0 &&
      !Any(gpus.gpus(), [&](auto& gpu) { return gpu.capability() != capability; }))
    wanted.set_compute_capability(CapabilityText(capability));
  if (!gpus.driver().empty()) wanted.set_driver(Format(">={}", Version::Of(gpus.driver())[0]));
}

// Succeeds if the node has all that the plan's stack asks for. The plan may still remove things,
// since a stack under construction lacks the parts that are added later.
Status CheckNodeMatches(const NodePlan& plan) {
  for (const DesiredPaths& desired : plan.desired_paths) {
    if (!desired.differences.empty()) return Refused("Applying it would {}.", desired.summary);
  }
  if (const std::string& stale = plan.state.loader.stale_cache; !stale.empty())
    return Refused("Applying it would refresh the loader's cache: {}.", stale);
  return OkStatus();
}

// The component that a failed check of a toolkit puts in doubt.
std::string ComponentBlamedBy(const v1::Check& check) {
  if (check.id() != CheckId::kToolkitLibrary) return "nvcc";
  const Component* component = ComponentWithLibrary(BaseName(check.subject()));
  return component == nullptr ? "nvcc" : std::string(component->name);
}

// Builds the stack one part at a time, and keeps only the parts that the node matches already.
class AdoptedStackBuilder {
 public:
  AdoptedStackBuilder(const Layout& layout, const Records& records, v1::Report& report)
      : layout_(layout), gpus_(FindGpus(layout)), records_(records), report_(report) {
    // The new stack comes without waivers, and dropping the old ones must not count as a change.
    records_.node.clear_accept();
    stack_.set_name(records.LiveStack().name().empty() ? "adopted" : records.LiveStack().name());
    stack_.set_platform(kPlatform);
  }

  StatusOr<v1::Stack> Build(const v1::Stack& found) {
    TryToAdd("what it requires", [&](v1::Stack& stack) { RequireGpus(gpus_, stack); });
    for (const v1::Toolkit& toolkit : found.toolkits()) AddToolkit(toolkit);
    if (HasToolkit(found.default_toolkit()))
      TryToAdd("the default toolkit",
               [&](auto& stack) { stack.set_default_toolkit(found.default_toolkit()); });
    for (const std::string& soname : found.libraries())
      TryToAdd(soname, [&](auto& stack) { stack.add_libraries(soname); });
    for (const v1::Headers& headers : found.headers())
      TryToAdd("the bridge of " + headers.need(0),
               [&](auto& stack) { *stack.add_headers() = headers; });
    for (const v1::Python& python : found.python())
      TryToAdd(python.path(), [&](auto& stack) { *stack.add_python() = python; });
    for (const v1::Service& service : found.services()) AddService(service);
    ASSIGN_OR_RETURN(const NodePlan plan, Plan(stack_));
    for (const v1::Check& check : VerifyAll(plan, {}, nullptr).checks) {
      // Applying the new playbook accepts what differs from a baseline.
      if (FailsUnwaived({}, check) && !InfoOf(check).is_baseline) RemoveSubjectOf(check, plan);
    }
    return stack_;
  }

 private:
  bool HasToolkit(const std::string& version) const {
    return Any(stack_.toolkits(), [&](auto& one) { return one.version() == version; });
  }

  StatusOr<NodePlan> Plan(const v1::Stack& stack) const {
    v1::PlanRequest request;
    *request.mutable_stack() = stack;
    return PlanChange(layout_, gpus_, records_, request);
  }

  // Calls `add` on the stack, and keeps the result if the node matches it. Otherwise it flags
  // `what` as left out. Returns whether the result was kept.
  bool TryToAdd(const std::string& what, const std::function<void(v1::Stack&)>& add) {
    v1::Stack stack = stack_;
    add(stack);
    const StatusOr<NodePlan> plan = Plan(stack);
    const Status matches = plan.ok() ? CheckNodeMatches(*plan) : plan.status();
    if (!matches.ok()) {
      FlagAsLeftOut(what, MessageOf(matches));
      return false;
    }
    stack_ = std::move(stack);
    return true;
  }

  void FlagAsLeftOut(const std::string& what, const std::string& why) {
    FlagUnrebuildable(report_, what, Format("{} is left out", what), why,
                      "Fix it as `gpuform doctor` says, and adopt the host again.");
  }

  void AddToolkit(v1::Toolkit toolkit) {
    // A toolkit that a repair has completed is not `as_found`, or it would lose those links.
    toolkit.set_as_found(!Any(records_.LiveStack().toolkits(), [&](auto& live) {
      return live.version() == toolkit.version() && !live.as_found();
    }));
    const bool registered = toolkit.ldconfig();
    toolkit.set_ldconfig(false);
    const std::string name = "CUDA " + toolkit.version();
    if (!TryToAdd(name, [&](auto& stack) { *stack.add_toolkits() = toolkit; }) || !registered)
      return;
    TryToAdd("the loader's entry for " + name,
             [](auto& stack) { stack.mutable_toolkits()->rbegin()->set_ldconfig(true); });
  }

  void AddService(v1::Service service) {
    // Naming an environment would change the drop-in that a repair gave the service.
    for (const v1::Service& live : records_.LiveStack().services()) {
      if (live.unit() == service.unit() && !live.toolkit().empty() && live.python().empty())
        service.clear_python();
    }
    const auto add = [&](v1::Stack& stack) { *stack.add_services() = service; };
    // If the service's PATH has another nvcc, naming its toolkit would need a drop-in. It is then
    // added without one.
    if (TryToAdd("the toolkit of " + service.unit(), add)) return;
    service.clear_toolkit();
    TryToAdd(service.unit(), add);
  }

  // Takes what a failed check of `plan` is about out of the stack.
  void RemoveSubjectOf(const v1::Check& check, const NodePlan& plan) {
    const std::string& id = check.id();
    const std::string& subject = check.subject();
    const Area area = InfoOf(check).area;
    FlagAsLeftOut(Format("the check {} of {}", id, subject), check.evidence());
    // The subject of a toolkit's check is the toolkit's name, or a path below that name.
    const auto name_of = [&](const std::string& version) {
      const ToolkitState* toolkit = plan.Toolkit(version);
      return toolkit == nullptr ? "" : toolkit->Name();
    };
    for (v1::Toolkit& toolkit : *stack_.mutable_toolkits()) {
      if (area != Area::kToolkit || !IsWithin(subject, name_of(toolkit.version()))) continue;
      const std::string blamed = ComponentBlamedBy(check);
      EraseIf(*toolkit.mutable_components(), [&](auto& name) { return name == blamed; });
    }
    EraseIf(*stack_.mutable_headers(), [&](const v1::Headers& one) {
      return area == Area::kHeaders && subject == name_of(one.toolkit()) + "/" + one.need(0);
    });
    EraseIf(*stack_.mutable_libraries(), [&](auto& soname) { return soname == subject; });
    for (v1::Python& python : *stack_.mutable_python()) {
      if (python.path() == subject && id == CheckId::kPythonImport) python.clear_imports();
    }
    for (v1::Service& service : *stack_.mutable_services()) {
      if (service.unit() == subject && id == CheckId::kServiceReady) service.clear_ready();
      if (service.unit() == subject && id == CheckId::kServiceEnvironment) service.clear_python();
    }
  }

  const Layout& layout_;
  const probe::Gpus gpus_;
  Records records_;
  v1::Report& report_;
  v1::Stack stack_;
};

}  // namespace

StatusOr<v1::Report> Adopt(const Layout& layout, const Records& records,
                           const v1::DescribeRequest& request) {
  const v1::Stack& live = records.LiveStack();
  if (Any(live.toolkits(), [](auto& one) { return one.source() != "existing"; }) ||
      Any(live.python(), [](auto& one) { return !one.as_found(); }) ||
      Any(live.services(), [](auto& one) { return !one.command().empty(); })) {
    return Refused("the node follows the playbook '{}', which installed its stack", live.name())
        .Id(FindingId::kPlaybookOther)
        .Fix("There is nothing to adopt: that playbook describes it.");
  }
  ASSIGN_OR_RETURN(v1::Report report, DescribeNode(request));
  report.set_state(v1::Report::VERIFIED);
  if (!request.root().empty()) return report;
  ASSIGN_OR_RETURN(*report.mutable_stack(),
                   AdoptedStackBuilder(layout, records, report).Build(report.stack()));
  return report;
}

}  // namespace gpuform::agent
