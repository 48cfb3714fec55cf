// A connection to one agent. Nothing above it knows which kind it is. Use it from one thread at a
// time. An error is a failure to talk: a refusal comes as a Report.
#pragma once

#include <functional>
#include <memory>

#include "common/certificate.h"
#include "controller/playbook/inventory.h"
#include "gpuform/v1/agent.pb.h"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace gpuform::controller {

class RootShell;

// Gets each line in which a node says what it is doing.
using ProgressCallback = std::function<void(const std::string&)>;

class AgentClient {
 public:
  // All make the version handshake.
  static StatusOr<std::unique_ptr<AgentClient>> OverTls(const Host& host,
                                                        const Credentials& credentials);
  // Starts `gpuform-agent stdio`, from beside this program or from PATH.
  static StatusOr<std::unique_ptr<AgentClient>> AsChild();
  // Starts `program stdio` in the shell, where `program` is a path on its host.
  static StatusOr<std::unique_ptr<AgentClient>> OverSsh(std::unique_ptr<RootShell> shell,
                                                        const std::string& program);
  ~AgentClient();

  const v1::HelloResponse& hello() const { return hello_; }
  bool over_tls() const { return peer_.has_value(); }

  StatusOr<v1::Report> Plan(const v1::PlanRequest& request);
  // `sent` gets the size of each chunk as it goes.
  Status PutBlob(const std::string& sha256, const std::string& path,
                 const std::function<void(size_t)>& sent);
  StatusOr<v1::Report> Apply(const v1::ApplyRequest& request,
                             const std::function<void(const std::string&)>& progress);
  StatusOr<v1::Report> Stage(const v1::ApplyRequest& request,
                             const std::function<void(const std::string&)>& progress);
  // If the report has no finding, the node is reserved until Release or the connection's end.
  StatusOr<v1::Report> Reserve(const std::string& id, const std::string& actor);
  void Release();
  bool holds_reservation() const;
  StatusOr<v1::Report> Attach(const std::function<void(const std::string&)>& progress);
  StatusOr<v1::Report> Generations();
  StatusOr<v1::Report> Recover(const std::string& actor, bool mend_records = false);
  StatusOr<v1::Report> Check(bool anew, bool smoke = false);
  StatusOr<v1::Report> Describe(const v1::DescribeRequest& request);
  StatusOr<v1::Report> Prescribe(const v1::PrescribeRequest& request);
  StatusOr<v1::Report> Doctor(const v1::DoctorRequest& request);

 private:
  friend class DriftClient;
  friend class EnrollmentClient;
  struct Connection;
  AgentClient();
  void Adopt(int socket);
  Status FromGrpc(const grpc::Status& status) const;
  template <typename Call, typename Request>
  StatusOr<v1::Report> Ask(Call call, const Request& request);
  template <typename Reader>
  StatusOr<v1::Report> Listen(Reader& reader,
                              const std::function<void(const std::string&)>& progress);
  Status Greet();
  // Turns the error for a call that the agent does not have into one that says so.
  StatusOr<v1::Report> OrTooOld(StatusOr<v1::Report> answer, const char* lack) const;

  std::unique_ptr<Connection> connection_;
  std::shared_ptr<grpc::Channel> channel_;
  v1::HelloResponse hello_;
  // Over TLS: the node's certificate, and the digest of its revocations if it keeps any.
  std::optional<Certificate> peer_;
  std::string revocations_digest_;
};

}  // namespace gpuform::controller
