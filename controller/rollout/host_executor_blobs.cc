// Getting to a node the archives that it lacks: from its artifact store if it has one that works,
// and otherwise through its connection to the controller.
#include "common/findings.h"
#include "common/folder.h"
#include "common/python_blobs.h"
#include "common/sha256.h"
#include "common/timeout.h"
#include "controller/artifacts/store_delivery.h"
#include "controller/rollout/host_executor.h"

namespace gpuform::controller {
namespace {

constexpr char kFetchAgainFix[] =
    "Apply the playbook that names it: the controller then fetches it again.";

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
  return archives;
}

// One host's archives, on their way to it.
class BlobSender {
 public:
  // All of them must outlive it.
  BlobSender(const Host& host, NodeSession& session, const HostExecutor::Context& context,
             Progress::Task& task, std::stop_token stop)
      : host_(host), session_(session), context_(context), task_(task), stop_(std::move(stop)) {}

  Status Send(const std::vector<WantedArchive>& archives) {
    store_error_ = OpenStore();
    // Nothing is sent unless everything can be.
    for (const WantedArchive& archive : archives) {
      total_bytes_ += archive.size;
      if (Exists(archive.path)) continue;
      const Status offered = delivery_ ? delivery_->Offer(archive) : store_error_;
      if (absl::IsCancelled(offered)) return offered;
      if (!delivery_ || !offered.ok()) RETURN_IF_ERROR(FetchIntoCache(archive, offered));
    }
    for (const WantedArchive& archive : archives) {
      if (stop_.stop_requested()) return absl::CancelledError("it was stopped");
      current_ = archive.name;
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

  // Succeeds without a `delivery_` if the host has no store.
  Status OpenStore() {
    RETURN_IF_ERROR(host_.CheckVariables({"gpuform_artifacts"}));
    if (host_.artifacts.empty()) return OkStatus();
    TransferControl control = {.stop = stop_, .on_sent = [this](uint64_t sent) {
                                 Show("uploading " + current_ + " to the store", sent);
                               }};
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
    return delivery_->Deliver(archive, [&](uint64_t received) {
      Show("fetching " + archive.name + " from the store", received);
    });
  }

  Status Stream(const WantedArchive& archive) {
    const std::string activity = "sending " + archive.name;
    Show(activity, 0);
    Status put = CallAgent([&](AgentClient& agent) {
      uint64_t sent = 0;
      return agent.PutBlob(archive.sha256, archive.path,
                           [&](size_t bytes) { Show(activity, sent += bytes); });
    });
    // A rollback or a resumed rollout sends a file that was hashed long ago, so the damage that the
    // node reports may be on this side.
    if (absl::IsDataLoss(put) && Sha256OfFile(archive.path).value_or("") != archive.sha256) {
      return Corrupt("the download cache's copy of the archive {} is damaged", archive.name)
          .Id(FindingId::kArtifactHash)
          .Fix("{}", kFetchAgainFix);
    }
    return put;
  }

  Status CallAgent(const std::function<Status(AgentClient&)>& call) {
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
    if (activity != activity_) task_.SetStatus(activity_ = activity);
    task_.Advance(std::min(done_bytes_ + bytes, total_bytes_), total_bytes_);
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

  // The name of the archive on its way, and what the progress row shows.
  std::string current_;
  std::string activity_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

}  // namespace

Status HostExecutor::SendBlobs() {
  if (plan_.needs_blobs().empty()) return OkStatus();
  ASSIGN_OR_RETURN(const auto archives, ArchivesToSend(plan_, request_, context_.cache));
  BlobSender sender(target_, session_, context_, *task_, job_->stop);
  const Status sent = sender.Send(archives);
  if (auto warning = sender.Warning()) store_warning_ = std::move(warning);
  RETURN_IF_ERROR(sent);
  plan_.clear_needs_blobs();
  return OkStatus();
}

void HostExecutor::KeepStoreWarning() {
  const auto is_it = [](const v1::Finding& one) { return one.id() == FindingId::kArtifactStore; };
  if (store_warning_ && !Any(member_.report().findings(), is_it))
    *member_.mutable_report()->add_findings() = *store_warning_;
}

}  // namespace gpuform::controller
