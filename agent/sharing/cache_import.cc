#include "agent/sharing/cache_import.h"

#include <unistd.h>

#include "agent/host/file_system.h"
#include "agent/host/log.h"
#include "agent/host/mounts.h"
#include "agent/host/reservation.h"
#include "agent/host/safe_path.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/jit_caches.h"
#include "agent/planning/planner.h"
#include "agent/resources/drop_ins.h"
#include "agent/resources/instance_restarts.h"
#include "agent/resources/jit_caches.h"
#include "agent/resources/services.h"
#include "agent/resources/units.h"
#include "agent/sharing/archive_child.h"
#include "agent/sharing/cache_placement.h"
#include "agent/sharing/sharing_rules.h"
#include "agent/state/node_access.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// What a cache must leave free, so that it is never the reason why a change or a service fails.
constexpr uint64_t kSpareBytes = 256 << 20;
constexpr uint64_t kBytesLostPerFile = 4096;

// One cache of one service, as the service will be after the change.
struct CacheUse {
  std::string unit;
  facts::Subject::User user;
  facts::Cache cache;
};

std::vector<CacheUse> PlannedCacheUses(const NodePlan& plan) {
  std::vector<CacheUse> uses;
  for (const ServiceState& service : plan.state.services) {
    if (!service.stays) continue;
    const facts::Subject subject =
        HasCommand(service.spec)
            ? PlannedSubject(plan, service)
            : SurveyService(service.spec, PlannedDropIn(plan, service)).value_or(service.subject);
    for (const facts::Cache& cache : CacheFolders(subject))
      uses.push_back({service.spec.unit(), subject.user(), cache});
  }
  return uses;
}

// systemd makes the home of a service whose user has none only when that first starts, which is too
// late for its caches. Returns whether there was one to make.
StatusOr<bool> MakeServiceHomes(const NodePlan& plan) {
  bool made = false;
  for (const ServiceState& service : plan.state.services) {
    if (!service.stays || !HasCommand(service.spec)) continue;
    const facts::Subject subject = PlannedSubject(plan, service);
    const std::string home = Format("{}/{}", kServiceHomes, service.spec.user());
    if (ValueOf(subject.environment(), "HOME") != home || Exists(home)) continue;
    RETURN_IF_ERROR(MakeFolders(home, 0700));
    if (lchown(home.c_str(), subject.user().uid(), subject.user().gid()) != 0)
      return SystemError("cannot give {} to its user", home);
    made = true;
  }
  return made;
}

// Takes the caches for one plan.
class CacheImporter {
 public:
  CacheImporter(const NodePlan& plan, const std::function<bool(v1::CachePiece&)>& read,
                const std::function<bool()>& has_gone)
      : plan_(plan), read_(read), has_gone_(has_gone) {}

  v1::UnpackCachesResponse Run() {
    v1::UnpackCachesResponse response;
    // The data of a cache that is not taken is passed over here.
    for (v1::CachePiece piece; read_(piece);) {
      if (!piece.has_cache()) continue;
      const std::string folder = Printable(piece.cache().folder());
      const StatusOr<bool> taken = Take(piece.cache());
      if (!taken.ok()) {
        response.add_failures(Printable(Format("{}: {}", folder, MessageOf(taken.status()))));
      } else if (*taken) {
        response.add_taken(folder);
      }
    }
    return response;
  }

 private:
  // False for a cache that the node has no need of.
  StatusOr<bool> Take(const v1::JitCache& offered) {
    std::vector<CacheUse> uses = uses_;
    std::erase_if(uses, [&](auto& use) { return use.cache.folder() != offered.folder(); });
    if (uses.empty()) return Refused("no service of this host has its cache there");
    if (!Any(uses, [&](auto& use) { return plan_.Restarts(use.unit); })) return false;
    for (const CacheUse& use : uses) RETURN_IF_ERROR(CheckFits(use, offered));
    ASSIGN_OR_RETURN(const CachePlace place, PlaceFor(uses));
    const CacheSize size = {offered.files(), offered.unpacked_size()};
    RETURN_IF_ERROR(CheckCacheSize(size));
    RETURN_IF_ERROR(CheckRoom(place.folder, size));
    RETURN_IF_ERROR(RecordForGc(place.folder));
    RETURN_IF_ERROR(PlaceCache(place, [&](const std::string& folder) {
      return UnpackAsUser({uses[0].user, folder, has_gone_}, size,
                          [&](const ChunkSink& sink) { return Receive(offered, sink); });
    }));
    return true;
  }

  Status CheckFits(const CacheUse& use, const v1::JitCache& offered) const {
    if (use.user.name() != offered.user())
      return Refused("{} runs as {} here, and not as {}", use.unit, use.user.name(),
                     offered.user());
    if (CacheKeyOf(plan_.stack(), use.unit) != offered.key())
      return Refused("{} gets another toolkit or environment here", use.unit);
    if (DependsOnProcessor(use.cache.owner()) && offered.processor() != OwnInstructionSets())
      return Refused("it was compiled on a processor with other instruction sets");
    return OkStatus();
  }

  // `uses` all name one folder.
  StatusOr<CachePlace> PlaceFor(const std::vector<CacheUse>& uses) const {
    CachePlace place = {.owner = uses[0].user.uid()};
    ASSIGN_OR_RETURN(place.folder, ResolveSafely(uses[0].cache.folder()));
    RETURN_IF_ERROR(PermitSharing(plan_.layout(), place.folder));
    const auto& swaps = plan_.state.cache_swaps;
    const auto swap = std::ranges::find(swaps, place.folder, &stored::CacheSwap::folder);
    if (swap == swaps.end()) {
      if (StaysValid(uses, place.folder)) return place;
      return Refused("the change does not swap that folder here, or its user cannot make it");
    }
    if (StaysInPlace(*swap)) return place;
    if (Any(uses, [&](auto& use) { return RestartsInTurn(plan_, use.unit); }))
      return Refused("its instances restart in turn, and would all have to stop to get it");
    // What the node compiled while it served is worth keeping. What a failed try has left is not.
    place.key = swap->to();
    place.replaces = !HasHadCacheKey(plan_.snapshot(), uses[0].unit, place.key);
    return place;
  }

  // Whether the live cache in `folder` is this node's alone, and is for the new stack too.
  bool StaysValid(const std::vector<CacheUse>& uses, const std::string& folder) const {
    const auto keeps_key = [&](const CacheUse& use) {
      return CacheKeyOf(plan_.snapshot().live_stack, use.unit) ==
             CacheKeyOf(plan_.stack(), use.unit);
    };
    return Any(uses, keeps_key) && FollowsTheStack(plan_.snapshot().node, folder) &&
           DescribeSharing(folder, plan_.layout().state).empty();
  }

  Status CheckRoom(const std::string& folder, const CacheSize& size) const {
    ASSIGN_OR_RETURN(const DiskSpace space, DiskSpaceAt(Parent(folder)));
    ASSIGN_OR_RETURN(const DiskSpace trees, DiskSpaceAt(plan_.layout().Trees()));
    uint64_t needed = size.bytes + (size.files * kBytesLostPerFile) + kSpareBytes;
    if (space.device == trees.device) needed += plan_.needs.disk_bytes;
    if (needed <= space.free_bytes) return OkStatus();
    return Refused("it needs {} free, with room to spare, and there is {}", HumanBytes(needed),
                   HumanBytes(space.free_bytes));
  }

  // gc looks only beside the caches in the node's record, and the change may never be made.
  Status RecordForGc(const std::string& folder) {
    if (Contains(node_.cache_folders(), folder)) return OkStatus();
    node_.add_cache_folders(folder);
    ASSIGN_OR_RETURN(Store store, Store::Open(plan_.layout().Database()));
    return store.Put(node_);
  }

  Status Receive(const v1::JitCache& offered, const ChunkSink& sink) const {
    Sha256 hash;
    v1::CachePiece piece;
    for (uint64_t received = 0; received < offered.size(); received += piece.data().size()) {
      if (!read_(piece) || !piece.has_data()) return Corrupt("its archive did not arrive whole");
      hash.Add(piece.data());
      RETURN_IF_ERROR(sink(piece.data()));
    }
    if (hash.Finish() == offered.sha256()) return OkStatus();
    return Corrupt("its archive does not match its hash");
  }

  const NodePlan& plan_;
  const std::function<bool(v1::CachePiece&)>& read_;
  const std::function<bool()>& has_gone_;
  const std::vector<CacheUse> uses_ = PlannedCacheUses(plan_);
  stored::Node node_ = plan_.snapshot().node;
};

}  // namespace

StatusOr<v1::UnpackCachesResponse> ImportCaches(const Layout& layout, const v1::CacheOffer& offer,
                                                const std::function<bool(v1::CachePiece&)>& read,
                                                const std::function<bool()>& has_gone) {
  if (!offer.request().has_stack()) return Invalid("the offer of caches names no stack");
  Records records;
  ASSIGN_OR_RETURN(const NodeLock lock,
                   LockNode(layout, offer.actor() + ", sharing JIT caches", records));
  RETURN_IF_ERROR(Reservation::Admit(layout.ReservationFile(), offer.reservation()));
  const probe::Gpus gpus = FindGpus(layout);
  ASSIGN_OR_RETURN(NodePlan plan, PlanChange(layout, gpus, records, offer.request()));
  if (plan.summary.token.empty()) return Refused("the change cannot be planned on this host");
  ASSIGN_OR_RETURN(const bool has_new_homes, MakeServiceHomes(plan));
  if (has_new_homes) {
    ASSIGN_OR_RETURN(plan, PlanChange(layout, gpus, records, offer.request()));
  }
  v1::UnpackCachesResponse response = CacheImporter(plan, read, has_gone).Run();
  for (const std::string& folder : response.taken())
    LogInfo(Format("{} has shared a JIT cache for {}", offer.actor(), folder));
  return response;
}

}  // namespace gpuform::agent
