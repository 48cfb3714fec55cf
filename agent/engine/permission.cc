#include "agent/engine/permission.h"

#include "agent/engine/disposal.h"
#include "agent/engine/node_policy.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/own_places.h"
#include "agent/host/safe_path.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// "/a/b", or "/a/b, which is /c/b".
std::string Named(const std::string& path, const std::string& place) {
  return path == place ? path : Format("{}, which is {}", path, place);
}

class Judgement {
 public:
  Judgement(const NodePolicy& policy, Draft& draft)
      : policy_(policy), draft_(draft), layout_(draft.layout), own_(OwnPlaces(layout_)) {
    for (const stored::Node* node : {&draft.node, &draft.next_node}) {
      for (const stored::Owned& owned : node->owned()) resources_[owned.path()] = owned.resource();
    }
  }

  Status Give() {
    RETURN_IF_ERROR(policy_.CheckWritable("change anything"));
    RETURN_IF_ERROR(CheckPackages());
    for (const stored::Restart& restart : draft_.restarts) {
      const std::string& unit = restart.service().unit();
      RETURN_IF_ERROR(policy_.CheckUnit(unit, "restart " + unit));
    }
    for (const stored::Step& step : draft_.steps) RETURN_IF_ERROR(CheckStep(step));
    // Otherwise ldconfig runs only to write what is there already.
    if (draft_.runs_ldconfig && (draft_.steps.empty() || !draft_.report.plan().sonames().empty()))
      RETURN_IF_ERROR(CheckLoader());
    RETURN_IF_ERROR(CheckCaches());
    return CheckWhatIsRead();
  }

 private:
  Status CheckPackages() const {
    for (const auto* steps : {&draft_.installs, &draft_.removals}) {
      for (const PackageStep& step : *steps) {
        for (const auto& [verb, packages] : {std::pair("install", &step.effects.installs),
                                             {"replace", &step.effects.replaces},
                                             {"remove", &step.effects.removes}}) {
          for (const std::string& name : KeysOf(*packages))
            RETURN_IF_ERROR(policy_.CheckPackage(name, Format("{} the package {}", verb, name)));
        }
      }
    }
    return OkStatus();
  }

  Status CheckStep(const stored::Step& step) {
    const stored::Entry& choice = step.after().has_alternative() ? step.after() : step.before();
    const std::string& path = choice.has_alternative() ? choice.alternative().link() : step.path();
    ASSIGN_OR_RETURN(const std::string place, PlaceOf(path));
    const std::string& resource = resources_[step.path()];
    if (resource == "service") {
      const std::string folder = BaseName(path.ends_with(".d") ? path : Parent(path));
      const std::string unit = folder.substr(0, folder.rfind('.'));
      return policy_.CheckUnit(unit, "change the drop-in of " + unit);
    }
    if (resource == "loader" && IsWithin(path, layout_.LibraryLinks())) return CheckLoader();
    if (resource == "python") RETURN_IF_ERROR(CheckNotBelowALink(path, place));
    return CheckWrite(path, place);
  }

  Status CheckWrite(const std::string& path, const std::string& place) const {
    if (const std::string own = OverlapOf(own_, place); !own.empty()) {
      return Refused("no playbook may change {}: gpuform keeps its own files at {}",
                     Named(path, place), own)
          .Id("path.reserved")
          .Fix("Give it another path.");
    }
    return policy_.CheckPlace(place, "change " + Named(path, place));
  }

  // Where that leads is only known in the middle of the switch.
  Status CheckNotBelowALink(const std::string& path, const std::string& place) const {
    for (const stored::Step& other : draft_.steps) {
      if (other.path() == path || other.after().has_folder()) continue;
      if (!IsWithin(path, other.path()) && !IsWithin(place, PlaceOf(other.path()).value_or("")))
        continue;
      return Refused("the environment at {} lies in {}, which this change replaces", path,
                     other.path())
          .Id("python.path")
          .Fix("Give it another `path`.");
    }
    return OkStatus();
  }

  Status CheckLoader() const {
    ASSIGN_OR_RETURN(const std::string place, PlaceOf(layout_.LoaderConf()));
    return policy_.CheckPlace(place, "change what the loader finds, through " + place);
  }

  Status CheckCaches() {
    std::vector<stored::CacheSwap> allowed;
    for (const stored::CacheSwap& swap : draft_.cache_swaps) {
      const std::string& folder = swap.folder();
      Status permitted = CheckWrite(folder, folder);
      if (permitted.ok()) {
        allowed.push_back(swap);
      } else if (Exists(folder) || Exists(KeptCache(folder, swap.to()))) {
        return Error(permitted).In("a JIT cache must be set aside");
      }
    }
    draft_.cache_swaps = std::move(allowed);
    return OkStatus();
  }

  Status CheckRead(const std::string& path, const char* verb) const {
    if (path.empty()) return OkStatus();
    const std::string place = FollowSafely(path).value_or(RealPath(path).value_or(path));
    return policy_.CheckPlace(place, Format("{} {}", verb, Named(path, place)));
  }

  // The files that a playbook has root read or run.
  Status CheckWhatIsRead() const {
    for (const v1::Service& service : draft_.stack.services()) {
      for (const v1::Service::Request* request : {&service.ready(), &service.smoke()}) {
        const std::string& file = request->headers_file();
        // Else it would fail only once the service has been restarted.
        if (!file.empty() && draft_.purpose == Draft::Purpose::kApply)
          RETURN_IF_ERROR(FollowSafely(file).status());
        RETURN_IF_ERROR(CheckRead(file, "read"));
      }
    }
    for (const EnvironmentDraft& environment : draft_.environments) {
      if (!environment.to_build) continue;
      RETURN_IF_ERROR(CheckRead(environment.spec.interpreter(), "run"));
      for (const std::string& checkout : environment.spec.editable())
        RETURN_IF_ERROR(CheckRead(checkout, "read"));
    }
    return OkStatus();
  }

  const NodePolicy& policy_;
  Draft& draft_;
  const Layout& layout_;
  const Strings own_;
  // Which resource each live path belongs to.
  std::map<std::string, std::string> resources_;
};

// What was set aside is judged by the path that it stood at.
std::string StoodAt(const std::string& kept) {
  const std::string name = BaseName(kept);
  const size_t mark = name.rfind(kKeptMark);
  if (mark == std::string::npos) return kept;
  const size_t dots = name.ends_with(kDoomedMark) ? 2 : 1;
  return Parent(kept) + "/" + name.substr(dots, mark - dots);
}

}  // namespace

Status Permit(Proposal& proposal) {
  if (proposal.draft.report.changes().empty() && !proposal.generation) return OkStatus();
  ASSIGN_OR_RETURN(const NodePolicy policy, NodePolicy::Load(proposal.draft.layout));
  return Judgement(policy, proposal.draft).Give();
}

Status Permit(const Layout& layout, const Collection& collection) {
  if (collection.report.changes().empty()) return OkStatus();
  ASSIGN_OR_RETURN(const NodePolicy policy, NodePolicy::Load(layout));
  RETURN_IF_ERROR(policy.CheckWritable("delete anything"));
  Strings paths = collection.paths;
  paths.insert(paths.end(), collection.caches.begin(), collection.caches.end());
  for (const std::string& path : paths) {
    if (IsWithin(path, layout.store) || IsWithin(path, layout.state)) continue;
    ASSIGN_OR_RETURN(const std::string place, PlaceOf(StoodAt(path)));
    RETURN_IF_ERROR(policy.CheckPlace(place, "delete " + path));
  }
  return OkStatus();
}

Status PermitUpload(const Layout& layout) {
  ASSIGN_OR_RETURN(const NodePolicy policy, NodePolicy::Load(layout));
  return policy.CheckWritable("store an archive");
}

void WarnOfBrokenPolicy(const Layout& layout, v1::Report& report) {
  const Status loaded = NodePolicy::Load(layout).status();
  if (loaded.ok() || Any(report.findings(), [&](auto& one) { return one.id() == IdOf(loaded); }))
    return;
  *report.add_findings() =
      MakeFinding(v1::Finding::WARNING, IdOf(loaded), "", MessageOf(loaded), "", FixOf(loaded));
}

}  // namespace gpuform::agent
