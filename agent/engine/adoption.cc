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
void EraseIf(List& list, Predicate holds) {
  list.erase(std::remove_if(list.begin(), list.end(), holds), list.end());
}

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

// Builds the stack piece by piece, and keeps those with which its plan stays empty.
class Fitting {
 public:
  Fitting(const Layout& layout, const Records& records, v1::Report& report)
      : layout_(layout), gpus_(FindGpus(layout)), records_(records), report_(report) {
    // What a repair made is described like anything else, and must not read as a change.
    records_.node.clear_accept();
    stack_.set_name(records.LiveStack().name().empty() ? "adopted" : records.LiveStack().name());
    stack_.set_platform(kPlatform);
  }

  StatusOr<v1::Stack> Fit(const v1::Stack& found) {
    Try("what it requires", [&](v1::Stack& stack) { RequireGpus(gpus_, stack); });
    for (const v1::Toolkit& toolkit : found.toolkits()) AddToolkit(toolkit);
    if (Has(found.default_toolkit()))
      Try("the default toolkit",
          [&](auto& stack) { stack.set_default_toolkit(found.default_toolkit()); });
    for (const std::string& soname : found.libraries())
      Try(soname, [&](auto& stack) { stack.add_libraries(soname); });
    for (const v1::Headers& headers : found.headers())
      Try("the bridge of " + headers.need(0), [&](auto& stack) { *stack.add_headers() = headers; });
    for (const v1::Python& python : found.python())
      Try(python.path(), [&](auto& stack) { *stack.add_python() = python; });
    for (const v1::Service& service : found.services()) AddService(service);
    ASSIGN_OR_RETURN(const NodePlan plan, Plan(stack_));
    for (const v1::Check& check : VerifyAll(plan, {}, [](const auto&) {}).checks) {
      // Applying the new playbook accepts what differs from a baseline.
      if (Fails({}, check) && !InfoOf(check).is_baseline) Withdraw(check);
    }
    return stack_;
  }

 private:
  bool Has(const std::string& version) const {
    return Any(stack_.toolkits(), [&](auto& one) { return one.version() == version; });
  }

  StatusOr<NodePlan> Plan(const v1::Stack& stack) const {
    v1::PlanRequest request;
    *request.mutable_stack() = stack;
    return PlanChange(layout_, gpus_, records_, request);
  }

  // What is missing from the node. Giving up what later pieces will take again does not count.
  static std::string Lack(const NodePlan& plan) {
    for (const DesiredPaths& desired : plan.desired_paths) {
      if (!desired.differences.empty()) return "Applying it would " + desired.summary + ".";
    }
    if (const std::string& stale = plan.state.loader.stale_cache; !stale.empty())
      return Format("Applying it would refresh the loader's cache: {}.", stale);
    return "";
  }

  bool Try(const std::string& what, const std::function<void(v1::Stack&)>& add) {
    v1::Stack stack = stack_;
    add(stack);
    const auto plan = Plan(stack);
    const std::string why = plan.ok() ? Lack(*plan) : MessageOf(plan.status());
    if (why.empty()) stack_ = stack;
    if (!why.empty()) LeaveOut(what, why);
    return why.empty();
  }

  void LeaveOut(const std::string& what, const std::string& why) {
    FlagUnrebuildable(report_, what, Format("{} is left out", what), why,
                      "Mend it, as `gpuform doctor` says, and adopt the host again.");
  }

  void AddToolkit(v1::Toolkit toolkit) {
    // The links that a repair gave it must stay.
    toolkit.set_as_found(!Any(records_.LiveStack().toolkits(), [&](auto& live) {
      return live.version() == toolkit.version() && !live.as_found();
    }));
    const bool registered = toolkit.ldconfig();
    toolkit.set_ldconfig(false);
    const std::string name = "CUDA " + toolkit.version();
    if (!Try(name, [&](auto& stack) { *stack.add_toolkits() = toolkit; }) || !registered) return;
    Try("the loader's entry for " + name,
        [](auto& stack) { stack.mutable_toolkits()->rbegin()->set_ldconfig(true); });
  }

  void AddService(v1::Service service) {
    // The drop-in that a repair gave it must stay as it is.
    for (const v1::Service& live : records_.LiveStack().services()) {
      if (live.unit() == service.unit() && !live.toolkit().empty() && live.python().empty())
        service.clear_python();
    }
    const auto add = [&](v1::Stack& stack) { *stack.add_services() = service; };
    // Its PATH may have another nvcc, which a drop-in would have to put right.
    if (Try("the toolkit of " + service.unit(), add)) return;
    service.clear_toolkit();
    Try(service.unit(), add);
  }

  // Takes out what the check is about.
  void Withdraw(const v1::Check& check) {
    const std::string& id = check.id();
    const std::string& subject = check.subject();
    LeaveOut(Format("the check {} of {}", id, subject), check.evidence());
    const std::string part = BaseName(subject);
    const Component* library = ComponentWithLibrary(part);
    for (v1::Toolkit& toolkit : *stack_.mutable_toolkits()) {
      if (InfoOf(check).area != Area::kToolkit || !IsWithin(subject, "cuda-" + toolkit.version()))
        continue;
      EraseIf(*toolkit.mutable_components(),
              [&](auto& name) { return name == (library == nullptr ? "nvcc" : library->name); });
    }
    EraseIf(*stack_.mutable_headers(), [&](const v1::Headers& one) {
      return InfoOf(check).area == Area::kHeaders &&
             subject == Format("cuda-{}/{}", one.toolkit(), one.need(0));
    });
    EraseIf(*stack_.mutable_libraries(), [&](auto& soname) { return soname == subject; });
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
      Any(live.python(), [](auto& one) { return !one.as_found(); })) {
    return Refused("the node follows the playbook '{}', which installed its stack", live.name())
        .Id(FindingId::kPlaybookOther)
        .Fix("There is nothing to adopt: that playbook describes it.");
  }
  ASSIGN_OR_RETURN(v1::Report report, DescribeNode(request));
  report.set_state(v1::Report::VERIFIED);
  if (!request.root().empty()) return report;
  ASSIGN_OR_RETURN(*report.mutable_stack(), Fitting(layout, records, report).Fit(report.stack()));
  return report;
}

}  // namespace gpuform::agent
