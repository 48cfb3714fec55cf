// Getting to a node the archives that it lacks: from its artifact store if it has one that works,
// and otherwise through its connection to the controller.
#include "common/findings.h"
#include "common/folder.h"
#include "common/python_blobs.h"
#include "common/sha256.h"
#include "common/timeout.h"
#include "controller/artifacts/store_delivery.h"
#include "controller/rollout/background_stage.h"
#include "controller/rollout/host_executor.h"

namespace gpuform::controller {
namespace {

constexpr char kFetchAgainFix[] =
    "Apply the playbook that names it: the controller then fetches it again.";
constexpr uint64_t kLongTransferBytes = 256 << 20;

// The name and the size of each archive in the request, by its hash.
std::map<std::string, WantedArchive> ArchivesInRequest(const v1::PlanRequest& request) {
  std::map<std::string, WantedArchive> archives;
  for (const v1::Artifact& artifact : ArchivesOf(request.stack())) {
    const auto contents = request.contents().find(artifact.sha256());
    archives[artifact.sha256()] = {
        .name = artifact.component() + " " + artifact.version(),
        .size = contents == request.contents().end() ? 0 : contents->second.archive_size()};
  }
  for (const v1::Python& python : request.stack().python()) {
    for (const PythonBlob& blob : BlobsOf(python))
      archives.emplace(blob.sha256, WantedArchive{.name = blob.label, .size = blob.size});
  }
  return archives;
}

// Sorts the archives as the node uses them: tree by tree, and in each tree the largest first, but
// for small wheels.
void SortForBuilding(const v1::Stack& stack, std::vector<WantedArchive>& archives) {
  std::map<std::string, int> turn_of;
  int turn = 0;
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    for (const v1::Artifact& artifact : toolkit.artifacts())
      turn_of.emplace(artifact.sha256(), turn);
    ++turn;
  }
  turn_of.emplace(stack.driver().artifact().sha256(), turn++);
  for (const v1::Python& python : stack.python()) {
    // An environment is made with these two, before any wheel goes into it.
    turn_of.emplace(python.installer().sha256(), turn);
    turn_of.emplace(python.standalone().sha256(), turn++);
    for (const PythonBlob& blob : BlobsOf(python))
      turn_of.emplace(blob.sha256, IsSmallWheel(blob.size) ? turn : turn + 1);
    turn += 2;
  }
  std::ranges::stable_sort(archives, std::greater(), &WantedArchive::size);
  std::ranges::stable_sort(archives, {}, [&](const auto& one) { return turn_of[one.sha256]; });
}

StatusOr<std::vector<WantedArchive>> ArchivesToSend(const v1::Plan& plan,
                                                    const v1::PlanRequest& request,
                                                    const Cache& cache) {
  std::map<std::string, WantedArchive> known = ArchivesInRequest(request);
  std::vector<WantedArchive> archives;
  for (const std::string& sha256 : plan.needs_blobs()) {
    // The hash came from a node, and is about to become part of a path and of a URL.
    if (!IsSha256(sha256)) {
      return Refused("the node asks for '{}', which is no archive's hash", Printable(sha256))
          .Id(FindingId::kArtifactMissing);
    }
    WantedArchive& archive = archives.emplace_back(known[sha256]);
    archive.sha256 = sha256;
    archive.path = cache.Path(sha256);
    if (archive.name.empty()) archive.name = sha256;
    const uint64_t cached = FileSize(archive.path).value_or(0);
    if (archive.size == 0) archive.size = cached;
    archive.max_size = archive.size == 0 ? plan.transfer_bytes() : std::max(archive.size, cached);
  }
  SortForBuilding(request.stack(), archives);
  return archives;
}

// One host's archives, on their way to it.
class BlobSender {
 public:
  // All of them must outlive it.
  BlobSender(const Host& host, NodeSession& session, const HostExecutor::Context& context,
             Progress::Task& task, std::stop_token stop)
      : host_(host), session_(session), context_(context), task_(task), stop_(std::move(stop)) {}

  // Makes sure that each archive can be had, since nothing is sent unless everything can be.
  Status Prepare(const std::vector<WantedArchive>& archives) {
    what_ = Count(archives.size(), "archive");
    store_error_ = OpenStore();
    for (const WantedArchive& archive : archives) total_bytes_ += archive.size;
    for (const WantedArchive& archive : archives) {
      if (Exists(archive.path)) continue;
      const Status offered = delivery_ ? delivery_->Offer(archive) : store_error_;
      if (absl::IsCancelled(offered)) return offered;
      if (!delivery_ || !offered.ok()) RETURN_IF_ERROR(FetchIntoCache(archive, offered));
    }
    return OkStatus();
  }

  // With a `stage`, it ends early and without an error if that fails.
  Status Send(const std::vector<WantedArchive>& archives, BackgroundStage* stage = nullptr) {
    may_reconnect_ = stage == nullptr;
    for (const WantedArchive& archive : archives) {
      if (stop_.stop_requested()) return absl::CancelledError("it was stopped");
      if (stage != nullptr && stage->HasFailed()) break;
      RETURN_IF_ERROR(SendOne(archive));
      done_bytes_ += archive.size;
    }
    return OkStatus();
  }

  // Set if the host has a store, and the controller had to send something all the same.
  std::optional<v1::Finding> Warning() const {
    if (streamed_instead_.empty()) return std::nullopt;
    return MakeFinding(v1::Finding::WARNING, FindingId::kArtifactStore, StoreName(),
                       Format("the controller sent {} itself, and not through {}",
                              JoinSome(streamed_instead_), StoreName()),
                       MessageOf(first_failure_),
                       FixOf(first_failure_).empty() ? "Check the store, and the way to it."
                                                     : FixOf(first_failure_));
  }

 private:
  std::string StoreName() const {
    return host_.artifacts.empty() ? "its store" : StoreWithoutSecrets(host_.artifacts);
  }

  // Uploads and the node's downloads take turns, so one text serves both.
  std::string ThroughStore() const { return Format("sending {} through the store", what_); }

  // Succeeds without a `delivery_` if the host has no store.
  Status OpenStore() {
    RETURN_IF_ERROR(host_.CheckVariables({"gpuform_artifacts"}));
    if (host_.artifacts.empty()) return OkStatus();
    TransferControl control = {.stop = stop_,
                               .on_sent = [this](uint64_t sent) { Show(ThroughStore(), sent); }};
    ASSIGN_OR_RETURN(control.timeout,
                     TimeoutFromEnvironment("GPUFORM_STORE_TIMEOUT", control.timeout));
    ASSIGN_OR_RETURN(store_, context_.stores->Get(host_.artifacts));
    const auto fetch = [this](const v1::FetchBlobRequest& request,
                              const StoreDelivery::OnReceived& on_received) {
      return CallAgent([&](AgentClient& agent) { return agent.FetchBlob(request, on_received); });
    };
    delivery_ = std::make_unique<StoreDelivery>(*store_, host_.name, fetch, std::move(control));
    return OkStatus();
  }

  Status SendOne(const WantedArchive& archive) {
    const auto is_final = [](const Status& result) {
      return result.ok() || absl::IsCancelled(result) || absl::IsUnavailable(result);
    };
    Status failure = store_error_;
    if (delivery_) {
      failure = Deliver(archive);
      if (!is_final(failure) && !Exists(archive.path)) {
        // With a copy of its own, the controller may be able to mend the store.
        RETURN_IF_ERROR(FetchIntoCache(archive, failure));
        failure = Deliver(archive);
      }
      if (is_final(failure)) return failure;
    }
    if (failure.ok()) return Stream(archive);

    if (context_.stores->IsFirstFailure(StoreName(), failure)) {
      context_.progress.PrintLine(Format("warning: {} does not get {} from {}: {}", host_.name,
                                         archive.name, StoreName(), MessageOf(failure)));
    }
    RETURN_IF_ERROR(Stream(archive));
    first_failure_.Update(failure);
    streamed_instead_.push_back(archive.name);
    return OkStatus();
  }

  Status Deliver(const WantedArchive& archive) {
    return delivery_->Deliver(archive, [&](uint64_t received) { Show(ThroughStore(), received); });
  }

  Status Stream(const WantedArchive& archive) {
    const std::string activity = "sending " + what_;
    Show(activity, 0);
    Status put = CallAgent([&](AgentClient& agent) {
      uint64_t sent = 0;
      return agent.PutBlob(archive.sha256, archive.path,
                           [&](size_t bytes) { Show(activity, sent += bytes); });
    });
    // A rollback or a resumed rollout sends a file that was hashed long ago, so the damage that the
    // node reports may be on this side.
    if (absl::IsDataLoss(put) && Sha256OfFile(archive.path).value_or("") != archive.sha256) {
      context_.cache.ForgetCheck(archive.sha256);
      return Corrupt("the download cache's copy of the archive {} is damaged", archive.name)
          .Id(FindingId::kArtifactHash)
          .Fix("{}", kFetchAgainFix);
    }
    return put;
  }

  Status CallAgent(const std::function<Status(AgentClient&)>& call) {
    if (!may_reconnect_) return call(session_.client());
    const auto request = [&](AgentClient& agent) -> StatusOr<v1::Report> {
      RETURN_IF_ERROR(call(agent));
      return v1::Report();
    };
    return session_.Ask(request).status();
  }

  // The last resort for an archive that the cache lacks and the store does not give.
  // `store_failure` is OK for a host with no store.
  Status FetchIntoCache(const WantedArchive& archive, const Status& store_failure) const {
    const Status fetched = context_.fetch ? context_.fetch(archive.sha256) : OkStatus();
    if (Exists(archive.path)) return OkStatus();
    std::string message =
        Format("neither the node nor the download cache has an intact copy of the archive {}",
               archive.name);
    if (!store_failure.ok())
      message += Format(", and {} does not give it: {}", StoreName(), MessageOf(store_failure));
    if (!fetched.ok()) message += ". Fetching it again has failed: " + MessageOf(fetched);
    return Refused("{}", message).Id(FindingId::kArtifactMissing).Fix("{}", kFetchAgainFix);
  }

  // `bytes` are those of the current archive.
  void Show(const std::string& activity, uint64_t bytes) {
    const Activity doing = {activity, std::min(done_bytes_ + bytes, total_bytes_), total_bytes_};
    if (Contains(shown_, activity)) return task_.ShowAgain(doing);
    shown_.push_back(activity);
    task_.Show(doing);
  }

  const Host& host_;
  NodeSession& session_;
  const HostExecutor::Context& context_;
  Progress::Task& task_;
  const std::stop_token stop_;

  // Why the host's store could not even be opened.
  Status store_error_;
  std::shared_ptr<ArtifactStore> store_;
  std::unique_ptr<StoreDelivery> delivery_;
  Strings streamed_instead_;
  Status first_failure_;

  // False while a Stage call uses the connection, which must then not be replaced.
  bool may_reconnect_ = true;

  // As in "12 archives".
  std::string what_;
  // The texts that the progress row has had.
  Strings shown_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

}  // namespace

Status HostExecutor::SendBlobs() {
  if (plan_.needs_blobs().empty()) return OkStatus();
  ASSIGN_OR_RETURN(const auto archives, ArchivesToSend(plan_, request_, context_.cache));
  BlobSender sender(target_, session_, context_, *task_, job_->stop);
  RETURN_IF_ERROR(sender.Prepare(archives));
  const Status sent = sender.Send(archives);
  if (auto warning = sender.Warning()) store_warning_ = std::move(warning);
  RETURN_IF_ERROR(sent);
  plan_.clear_needs_blobs();
  return OkStatus();
}

bool HostExecutor::HasLongTransfer() const {
  return plan_.needs_blobs_size() > 1 && plan_.transfer_bytes() >= kLongTransferBytes &&
         !job_->host.IsReversed();
}

StatusOr<v1::Report> HostExecutor::SendBlobsAndBuild() {
  ASSIGN_OR_RETURN(const auto archives, ArchivesToSend(plan_, request_, context_.cache));
  std::optional<Progress::Task> sending(std::in_place, context_.progress, target_.name);
  BlobSender sender(target_, session_, context_, *sending, job_->stop);
  RETURN_IF_ERROR(sender.Prepare(archives));
  const std::shared_ptr<v1::ApplyRequest> request = MakeApplyRequest();
  request->set_blobs_follow(true);
  BackgroundStage stage(session_.client(), *request, ActivityCallback());
  // A node that has lost another archive since the agreed plan would wait for it forever.
  if (stage.awaited_bytes().value_or(plan_.transfer_bytes()) != plan_.transfer_bytes())
    return Unavailable("the node lacks other archives than when it was planned");
  const Status sent = sender.Send(archives, &stage);
  sending.reset();
  if (auto warning = sender.Warning()) store_warning_ = std::move(warning);
  RETURN_IF_ERROR(sent);
  return stage.Finish();
}

StatusOr<bool> HostExecutor::BuildDuringTransfer(bool needs_fresh_plan) {
  agreed_changes_.assign(member_.report().changes().begin(), member_.report().changes().end());
  member_.set_plan_again(true);
  const StatusOr<v1::Report> report = SendBlobsAndBuild();
  // The fresh plan connects again, and lists what is still to be sent.
  const bool was_cut_off = absl::IsUnavailable(report.status());
  if (!was_cut_off) {
    RETURN_IF_ERROR(report.status());
    if (HasBlockingFinding(*report)) {
      *member_.mutable_report() = *report;
      return false;
    }
    plan_.clear_needs_blobs();
    if (!needs_fresh_plan) return true;
  }
  ASSIGN_OR_RETURN(const bool planned, RefreshPlan());
  if (planned) RETURN_IF_ERROR(Reserve());
  return planned;
}

void HostExecutor::KeepAgreedWording() {
  auto& changes = *member_.mutable_report()->mutable_changes();
  const auto resource = &v1::Change::resource;
  if (!job_->host.IsReversed() &&
      std::ranges::equal(changes, agreed_changes_, {}, resource, resource))
    changes.Assign(agreed_changes_.begin(), agreed_changes_.end());
}

void HostExecutor::KeepStoreWarning() {
  const auto is_it = [](const v1::Finding& one) { return one.id() == FindingId::kArtifactStore; };
  if (store_warning_ && !Any(member_.report().findings(), is_it))
    *member_.mutable_report()->add_findings() = *store_warning_;
}

}  // namespace gpuform::controller
