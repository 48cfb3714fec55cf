#include "controller/transport/enrollment_client.h"

#include <grpcpp/channel.h>

#include "gpuform/v1/enrollment.grpc.pb.h"

namespace gpuform::controller {

using EnrollmentStub = v1::Enrollment::Stub;

template <typename Response, typename Call, typename Request>
StatusOr<Response> EnrollmentClient::Ask(Call call, Request request) {
  request.set_folder(folder_);
  grpc::ClientContext context;
  // A node whose disk hangs still answers pings.
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  Response response;
  EnrollmentStub stub(agent_.channel_);
  const Status result = agent_.FromGrpc((stub.*call)(&context, request, &response));
  if (result.ok()) return response;
  return agent_.OrTooOld(result, "cannot renew or revoke certificates").status();
}

Status EnrollmentClient::CheckKey() {
  return Ask<v1::PublicKey>(&EnrollmentStub::CheckKey, v1::KeyRequest()).status();
}

StatusOr<std::string> EnrollmentClient::MakeKey() {
  ASSIGN_OR_RETURN(const auto key, Ask<v1::PublicKey>(&EnrollmentStub::MakeKey, v1::KeyRequest()));
  return key.pem();
}

Status EnrollmentClient::Certify(const Certificate& certificate, const Certificate& authority) {
  v1::CertifyRequest request;
  request.set_certificate_pem(certificate.Pem());
  request.set_authority_pem(authority.Pem());
  return Ask<v1::PublicKey>(&EnrollmentStub::Certify, request).status();
}

StatusOr<Revocations> EnrollmentClient::Share(const Revocations& revocations) {
  v1::RevocationList request;
  request.set_text(revocations.Text());
  ASSIGN_OR_RETURN(const auto sum,
                   Ask<v1::RevocationList>(&EnrollmentStub::ShareRevocations, request));
  return Revocations::Parse(sum.text());
}

}  // namespace gpuform::controller
