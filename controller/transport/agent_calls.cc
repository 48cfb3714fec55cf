// The calls to an agent, and what their failures mean.
#include "common/findings.h"
#include "common/folder.h"
#include "controller/transport/agent_connection.h"
#include "controller/transport/deadline.h"

namespace gpuform::controller {

Status AgentClient::FromGrpc(const grpc::Status& status) const {
  if (status.ok()) return OkStatus();
  const Status error(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  if (absl::IsPermissionDenied(error) && StrContains(MessageOf(error), "role")) {
    return Error(error).Id("tls.role").Fix("Use a certificate with the role 'operator'.");
  }
  if (absl::IsUnauthenticated(error) && StrContains(MessageOf(error), "was revoked")) {
    return Error(error).Id("tls.revoked").Fix("Get a new certificate from the fleet's authority.");
  }
  if (absl::IsUnauthenticated(error) && StrContains(MessageOf(error), "revoked")) {
    return Error(error).Id("tls.rejected").Fix("Run `gpuform enroll` for that host.");
  }
  // gRPC's words for a whole message, and for one that either side has ended part way.
  if (absl::IsResourceExhausted(error) &&
      Any(Strings{"larger than max", "Buffers full", "RST_STREAM"},
          [&](const std::string& words) { return StrContains(MessageOf(error), words); })) {
    return Error(error)
        .In(Format("the agent has sent or been sent a message over the limit of {}",
                   HumanBytes(kMaxMessageBytes)))
        .Fix(
            "It may have been another caller's, so try again. No real stack or report is that "
            "large.");
  }
  if (absl::IsUnavailable(error) || absl::IsDeadlineExceeded(error) || absl::IsCancelled(error)) {
    connection_->fell_silent = true;
    const std::string lost = connection_->ssh ? connection_->ssh->ErrorText() : "";
    return Unavailable("the agent stopped answering: {}", lost.empty() ? MessageOf(error) : lost)
        .Id("node.unreachable")
        .Fix("Check the host and its agent, then run `gpuform status`.");
  }
  return error;
}

template <typename Call, typename Request>
StatusOr<v1::Report> AgentClient::Ask(Call call, const Request& request) {
  v1::Report report;
  RETURN_IF_ERROR(WithDeadline([&](grpc::ClientContext& context) {
    return FromGrpc((*connection_->stub.*call)(&context, request, &report));
  }));
  return report;
}

template <typename Reader>
StatusOr<v1::Report> AgentClient::Listen(Reader& reader,
                                         const std::function<void(const std::string&)>& progress) {
  std::optional<v1::Report> report;
  for (v1::ApplyEvent event; reader.Read(&event);) {
    if (event.has_report()) report = event.report();
    if (event.has_progress()) progress(event.progress());
  }
  const Status finished = FromGrpc(reader.Finish());
  if (report) return *report;
  if (!finished.ok() && !absl::IsUnavailable(finished)) return finished;
  return Unavailable("the connection was lost during the change, so its outcome is not known")
      .Id("node.unreachable")
      .Fix("The node finishes or undoes the change by itself. `gpuform status` shows which.");
}

StatusOr<v1::Report> AgentClient::Plan(const v1::PlanRequest& request) {
  return Ask(&v1::Agent::Stub::Plan, request);
}

StatusOr<v1::Report> AgentClient::Recover(const std::string& actor, bool mend_records) {
  v1::RecoverRequest request;
  request.set_mend_records(mend_records);
  request.set_actor(actor);
  // As a change, it has no deadline but those of its steps.
  grpc::ClientContext context;
  v1::Report report;
  RETURN_IF_ERROR(FromGrpc(connection_->stub->Recover(&context, request, &report)));
  return report;
}

StatusOr<v1::Report> AgentClient::Check(bool anew, bool smoke) {
  v1::StatusRequest request;
  request.set_smoke(smoke);
  request.set_verify(anew);
  return Ask(&v1::Agent::Stub::Status, request);
}

StatusOr<v1::Report> AgentClient::OrTooOld(StatusOr<v1::Report> answer, const char* lack) const {
  if (!absl::IsUnimplemented(answer.status())) return answer;
  return Refused("agent {} {}", Printable(hello_.version()), lack)
      .Id("agent.version")
      .Fix(kUpgrade);
}

StatusOr<v1::Report> AgentClient::Doctor(const v1::DoctorRequest& request) {
  return OrTooOld(Ask(&v1::Agent::Stub::Doctor, request), "has no doctor");
}

StatusOr<v1::Report> AgentClient::Describe(const v1::DescribeRequest& request) {
  return OrTooOld(Ask(&v1::Agent::Stub::Describe, request), "cannot describe its node");
}

StatusOr<v1::Report> AgentClient::Prescribe(const v1::PrescribeRequest& request) {
  return OrTooOld(Ask(&v1::Agent::Stub::Prescribe, request), "cannot repair");
}

StatusOr<v1::Report> AgentClient::Stage(const v1::ApplyRequest& request,
                                        const std::function<void(const std::string&)>& progress) {
  grpc::ClientContext context;
  return OrTooOld(Listen(*connection_->stub->Stage(&context, request), progress), "cannot stage");
}

StatusOr<v1::Report> AgentClient::Reserve(const std::string& id, const std::string& actor) {
  Release();
  v1::ReserveRequest request;
  request.set_id(id);
  request.set_actor(actor);
  Connection& connection = *connection_;
  connection.reserving = std::make_unique<grpc::ClientContext>();
  connection.reservation = connection.stub->Reserve(connection.reserving.get(), request);
  if (v1::Report report; connection.reservation->Read(&report)) {
    if (Any(report.findings(), Blocks)) Release();
    return report;
  }
  const Status ended = FromGrpc(std::exchange(connection.reservation, nullptr)->Finish());
  return OrTooOld(ended.ok() ? Status(Failed("the agent gave no answer")) : ended,
                  "cannot be reserved");
}

bool AgentClient::holds_reservation() const { return connection_->reservation != nullptr; }

void AgentClient::Release() {
  if (!connection_->reservation) return;
  connection_->reserving->TryCancel();
  std::exchange(connection_->reservation, nullptr)->Finish();
}

Status AgentClient::PutBlob(const std::string& sha256, const std::string& path,
                            const std::function<void(size_t)>& sent) {
  const auto upload = [&](grpc::ClientContext& context) {
    v1::PutBlobResponse response;
    const auto writer = connection_->stub->PutBlob(&context, &response);
    v1::BlobChunk chunk;
    chunk.set_sha256(sha256);
    Status streamed = StreamFile(path, [&](std::string_view data) {
      chunk.set_data(data.data(), data.size());
      if (!writer->Write(chunk)) return absl::AbortedError("the node ended the upload");
      chunk.clear_sha256();
      sent(data.size());
      return OkStatus();
    });
    writer->WritesDone();
    Status stored = FromGrpc(writer->Finish());
    return streamed.ok() || absl::IsAborted(streamed) ? stored : streamed;
  };
  return WithDeadline(upload, FileSize(path).value_or(0));
}

StatusOr<v1::Report> AgentClient::Apply(const v1::ApplyRequest& request,
                                        const std::function<void(const std::string&)>& progress) {
  grpc::ClientContext context;
  return Listen(*connection_->stub->Apply(&context, request), progress);
}

StatusOr<v1::Report> AgentClient::Attach(const std::function<void(const std::string&)>& progress) {
  grpc::ClientContext context;
  return Listen(*connection_->stub->Attach(&context, {}), progress);
}

StatusOr<v1::Report> AgentClient::Generations() {
  return Ask(&v1::Agent::Stub::Generations, v1::GenerationsRequest());
}

}  // namespace gpuform::controller
