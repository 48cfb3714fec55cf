#include "controller/transport/agent_client.h"

#include <fcntl.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "common/process.h"
#include "common/revocations.h"
#include "controller/ssh/agent_copies.h"
#include "controller/transport/tls_diagnosis.h"
#include "gpuform/v1/agent.grpc.pb.h"

namespace gpuform {
namespace {

constexpr std::chrono::seconds kHelloDeadline{10};
// The oldest agent that understands everything this controller may send.
constexpr uint32_t kOldestProtocol = 1;
constexpr char kUpgrade[] =
    "Upgrade gpuform-agent on that node with `gpuform enroll`, or add --ssh.";

grpc::ChannelArguments Arguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // A second connection must not inherit the first one's wait before it dials again.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // https_proxy is for downloads.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Calls have no deadline, since a change may take long. Pings tell slow from dead.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 3 * kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return arguments;
}

Status SkipToMarker(int fd) {
  std::string seen;
  for (char byte = 0; !seen.ends_with(kStdioMarker); seen += byte) {
    if (TEMP_FAILURE_RETRY(read(fd, &byte, 1)) != 1) {
      return Unavailable("gpuform-agent ended before it answered");
    }
  }
  return OkStatus();
}

}  // namespace

struct AgentClient::Connection {
  std::unique_ptr<SshChannel> ssh;
  std::unique_ptr<v1::Agent::Stub> stub;
  // For an agent that is a child: its id, and a second handle on its socket.
  pid_t child = 0;
  Fd socket;
  std::unique_ptr<grpc::ClientContext> reserving;
  std::unique_ptr<grpc::ClientReader<v1::Report>> reservation;
};

AgentClient::AgentClient() : connection_(std::make_unique<Connection>()) {}

AgentClient::~AgentClient() {
  Release();
  if (connection_->child == 0) return;
  shutdown(connection_->socket.get(), SHUT_RDWR);
  Wait(connection_->child);
}

Status AgentClient::FromGrpc(const grpc::Status& status) const {
  if (status.ok()) return OkStatus();
  const Status error(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  if (absl::IsPermissionDenied(error) && Mentions(MessageOf(error), "role")) {
    return Error(error).Id("tls.role").Fix("Use a certificate with the role 'operator'.");
  }
  if (absl::IsUnauthenticated(error) && Mentions(MessageOf(error), "was revoked")) {
    return Error(error).Id("tls.revoked").Fix("Get a new certificate from the fleet's authority.");
  }
  if (absl::IsUnauthenticated(error) && Mentions(MessageOf(error), "revoked")) {
    return Error(error).Id("tls.rejected").Fix("Run `gpuform enroll` for that host.");
  }
  if (absl::IsUnavailable(error) || absl::IsDeadlineExceeded(error) || absl::IsCancelled(error)) {
    const std::string lost = connection_->ssh ? connection_->ssh->Complaint() : "";
    return Unavailable("the agent stopped answering: {}", lost.empty() ? MessageOf(error) : lost)
        .Id("node.unreachable")
        .Fix("Check the host and its agent, then run `gpuform status`.");
  }
  return error;
}

template <typename Call, typename Request>
StatusOr<v1::Report> AgentClient::Ask(Call call, const Request& request) {
  grpc::ClientContext context;
  v1::Report report;
  RETURN_IF_ERROR(FromGrpc((*connection_->stub.*call)(&context, request, &report)));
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

StatusOr<std::unique_ptr<AgentClient>> AgentClient::OverTls(const Host& host,
                                                            const Credentials& credentials) {
  const auto bracketed = [](const std::string& name) {
    return Mentions(name, ":") ? "[" + name + "]" : name;
  };
  grpc::ChannelArguments arguments = Arguments();
  // The node must prove its name in the inventory, at whatever address it is dialled.
  arguments.SetSslTargetNameOverride(bracketed(host.name));
  std::unique_ptr<AgentClient> client(new AgentClient);
  client->channel_ = grpc::CreateCustomChannel(
      Format("dns:///{}:{}", bracketed(host.address.empty() ? host.name : host.address), host.port),
      grpc::SslCredentials(
          {credentials.authority.Pem(), credentials.key_pem, credentials.certificate.Pem()}),
      arguments);
  const Status greeted = client->Greet();
  if (greeted.ok()) return client;
  if (!absl::IsUnavailable(greeted)) return greeted;
  const Status cause = DiagnoseConnection(host, credentials);
  if (cause.ok()) return greeted;
  return Unavailable("{}", MessageOf(cause))
      .Id(IdOf(cause).empty() ? "node.unreachable" : IdOf(cause))
      .Fix("{}", FixOf(cause));
}

StatusOr<std::unique_ptr<AgentClient>> AgentClient::AsChild() {
  const auto program = FindBesideOrOnPath("gpuform-agent");
  if (!program.ok()) {
    return Unavailable("{}", MessageOf(program.status()))
        .Fix("--local runs the agent as a child process. Put it beside gpuform.");
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError("cannot make a socket pair");
  }
  std::unique_ptr<AgentClient> client(new AgentClient);
  Connection& connection = *client->connection_;
  connection.socket = Fd(ends[0]);
  {
    const Fd far(ends[1]);
    ASSIGN_OR_RETURN(connection.child,
                     Spawn({.arguments = {*program, "stdio"}, .environment = CleanEnvironment()},
                           far.get(), far.get(), STDERR_FILENO));
  }
  RETURN_IF_ERROR(SkipToMarker(ends[0]));
  client->Adopt(ends[0]);
  RETURN_IF_ERROR(client->Greet());
  return client;
}

StatusOr<std::unique_ptr<AgentClient>> AgentClient::OverSsh(std::unique_ptr<RootShell> shell,
                                                            const std::string& program) {
  std::unique_ptr<AgentClient> client(new AgentClient);
  ASSIGN_OR_RETURN(client->connection_->ssh, std::move(*shell).HandOver(program, kStdioMarker));
  client->Adopt(client->connection_->ssh->fd());
  RETURN_IF_ERROR(client->Greet());
  return client;
}

void AgentClient::Adopt(int socket) {
  fcntl(socket, F_SETFL, O_NONBLOCK);
  channel_ = grpc::CreateCustomInsecureChannelFromFd("local", fcntl(socket, F_DUPFD_CLOEXEC, 3),
                                                     Arguments());
}

Status AgentClient::Greet() {
  connection_->stub = v1::Agent::NewStub(channel_);
  v1::HelloRequest request;
  request.set_version(std::string(ProgramVersion()));
  request.set_oldest_protocol(kOldestProtocol);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kHelloDeadline);
  Status greeted = FromGrpc(connection_->stub->Hello(&context, request, &hello_));
  if (absl::IsFailedPrecondition(greeted) || absl::IsUnimplemented(greeted)) {
    return Error(greeted).Id("agent.version").Fix(kUpgrade);
  }
  RETURN_IF_ERROR(greeted);
  if (const auto peer = context.auth_context()) {
    for (const auto& pem : peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME)) {
      ASSIGN_OR_RETURN(peer_, Certificate::FromPem({pem.data(), pem.size()}));
    }
  }
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto digest = trailers.find(kRevocationsTrailer); digest != trailers.end()) {
    revocations_digest_.assign(digest->second.data(), digest->second.size());
  }
  return OkStatus();
}

StatusOr<v1::Report> AgentClient::Plan(const v1::PlanRequest& request) {
  return Ask(&v1::Agent::Stub::Plan, request);
}

StatusOr<v1::Report> AgentClient::Recover(const std::string& actor, bool mend_records) {
  v1::RecoverRequest request;
  request.set_mend_records(mend_records);
  request.set_actor(actor);
  return Ask(&v1::Agent::Stub::Recover, request);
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
  if (v1::Report report; connection.reservation->Read(&report)) return report;
  const Status ended = FromGrpc(std::exchange(connection.reservation, nullptr)->Finish());
  return OrTooOld(ended.ok() ? Status(Failed("the agent gave no answer")) : ended,
                  "cannot be reserved");
}

void AgentClient::Release() {
  if (!connection_->reservation) return;
  connection_->reserving->TryCancel();
  std::exchange(connection_->reservation, nullptr)->Finish();
}

Status AgentClient::PutBlob(const std::string& sha256, const std::string& path,
                            const std::function<void(size_t)>& sent) {
  grpc::ClientContext context;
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

}  // namespace gpuform
