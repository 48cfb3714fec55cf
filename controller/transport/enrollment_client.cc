#include "controller/transport/enrollment_client.h"

#include <grpcpp/channel.h>

#include "gpuform/v1/enrollment.grpc.pb.h"

namespace gpuform::controller {

using EnrollmentStub = v1::Enrollment::Stub;

template <typename Response, typename Method, typename Request>
StatusOr<Response> EnrollmentClient::Call(Method method, Request request) {
  request.set_folder(folder_);
  grpc::ClientContext context;
  // Keepalive pings are not enough, since a node whose disk hangs still answers them.
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  Response response;
  EnrollmentStub stub(agent_.channel_);
  RETURN_IF_ERROR(agent_.FromGrpc((stub.*method)(&context, request, &response), context));
  return response;
}

StatusOr<Certificate> EnrollmentClient::ShownCertificate() const {
  if (agent_.node_certificate_) return *agent_.node_certificate_;
  return Unavailable("the node showed no certificate").Id(FindingId::kTlsAuthority);
}

Status EnrollmentClient::CheckKey() {
  return Call<v1::PublicKey>(&EnrollmentStub::CheckKey, v1::KeyRequest()).status();
}

StatusOr<std::string> EnrollmentClient::MakeKey() {
  ASSIGN_OR_RETURN(const auto key, Call<v1::PublicKey>(&EnrollmentStub::MakeKey, v1::KeyRequest()));
  return key.pem();
}

Status EnrollmentClient::Certify(const Certificate& certificate, const Certificate& authority) {
  v1::CertifyRequest request;
  request.set_certificate_pem(certificate.Pem());
  request.set_authority_pem(authority.Pem());
  return Call<v1::PublicKey>(&EnrollmentStub::Certify, request).status();
}

StatusOr<Revocations> EnrollmentClient::Share(const Revocations& revocations) {
  v1::RevocationList request;
  request.set_text(revocations.Text());
  ASSIGN_OR_RETURN(const auto sum,
                   Call<v1::RevocationList>(&EnrollmentStub::ShareRevocations, request));
  return Revocations::Parse(sum.text());
}

}  // namespace gpuform::controller
