// Getting to a node the archives that it lacks.
#include "common/folder.h"
#include "common/python_blobs.h"
#include "common/sha256.h"
#include "controller/rollout/host_executor.h"

namespace gpuform::controller {
namespace {

constexpr char kFetchAgainFix[] =
    "Apply the playbook that names it: the controller then fetches it again.";

// As in "nvcc 13.0.88", or else the hash itself.
std::string NameOfBlob(const v1::Stack& stack, const std::string& sha256) {
  for (const v1::Artifact& artifact : ArchivesOf(stack)) {
    if (artifact.sha256() == sha256) return artifact.component() + " " + artifact.version();
  }
  for (const v1::Python& python : stack.python()) {
    for (const PythonBlob& blob : BlobsOf(python)) {
      if (blob.sha256 == sha256) return blob.label;
    }
  }
  return sha256;
}

}  // namespace

Status HostExecutor::SendBlobs() {
  const v1::Stack& stack = request_.stack();
  // Nothing is sent unless everything can be.
  for (const std::string& sha256 : plan_.needs_blobs()) {
    if (IsSha256(sha256) && Exists(context_.cache.Path(sha256))) continue;
    return Refused("neither the node nor the download cache has an intact copy of the archive {}",
                   NameOfBlob(stack, sha256))
        .Id(FindingId::kArtifactMissing)
        .Fix("{}", kFetchAgainFix);
  }
  uint64_t sent = 0;
  const auto advance = [&](size_t bytes) { task_->Advance(sent += bytes, plan_.transfer_bytes()); };
  for (const std::string& sha256 : plan_.needs_blobs()) {
    if (job_->stop.stop_requested()) return absl::CancelledError("it was stopped");
    ShowActivity("sending " + NameOfBlob(stack, sha256));
    const std::string path = context_.cache.Path(sha256);
    const auto put = session_.Ask([&](AgentClient& agent) -> StatusOr<v1::Report> {
      RETURN_IF_ERROR(agent.PutBlob(sha256, path, advance));
      return v1::Report();
    });
    // A rollback or a resumed rollout sends a file that was hashed long ago, so the damage that the
    // node reports may be on this side.
    if (absl::IsDataLoss(put.status()) && Sha256OfFile(path).value_or("") != sha256) {
      return Corrupt("the download cache's copy of the archive {} is damaged",
                     NameOfBlob(stack, sha256))
          .Id(FindingId::kArtifactHash)
          .Fix("{}", kFetchAgainFix);
    }
    RETURN_IF_ERROR(put.status());
  }
  plan_.clear_needs_blobs();
  return OkStatus();
}

}  // namespace gpuform::controller
