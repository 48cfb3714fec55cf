#include "agent/rpc/service.h"

#include "agent/engine/blob_writer.h"
#include "agent/engine/permission.h"
#include "agent/host/machine.h"
#include "agent/inspect/survey.h"
#include "agent/rpc/installation.h"
#include "common/findings.h"
#include "common/protocol.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

// Failed writes are ignored: a change goes on without its caller.
Status Stream(const grpc::ServerContext& context, grpc::ServerWriter<v1::ApplyEvent>& writer,
              const std::string& actor, const std::function<v1::Report(const Caller&)>& work) {
  v1::ApplyEvent event;
  const auto progress = [&](const std::string& doing) {
    event.set_progress(Printable(doing));
    writer.Write(event);
  };
  const v1::Report report = work({actor, progress, [&] { return context.IsCancelled(); }});
  *event.mutable_report() = report;
  writer.Write(event);
  return OkStatus();
}

}  // namespace

grpc::Status Service::Hello(grpc::ServerContext* context, const v1::HelloRequest* request,
                            v1::HelloResponse* response) {
  return guard_.Run(context, Access::kRead, [&](const std::string&) -> absl::Status {
    if (request->oldest_protocol() > kProtocol) {
      return Refused("agent {} speaks protocol {}, and gpuform {} needs {} or later",
                     ProgramVersion(), kProtocol, Printable(request->version()),
                     request->oldest_protocol());
    }
    response->set_version(std::string(ProgramVersion()));
    response->set_protocol(kProtocol);
    response->set_platform(kPlatform);
    response->set_hostname(HostName());
    return OkStatus();
  });
}

grpc::Status Service::Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                           v1::Report* report) {
  return guard_.Run(context, Access::kRead, [&](const std::string&) {
    *report = engine_.Plan(*request);
    return OkStatus();
  });
}

grpc::Status Service::PutBlob(grpc::ServerContext* context,
                              grpc::ServerReader<v1::BlobChunk>* reader,
                              v1::PutBlobResponse* /*response*/) {
  return guard_.Run(context, Access::kChange, [&](const std::string&) -> absl::Status {
    RETURN_IF_ERROR(PermitUpload(engine_.layout()));
    v1::BlobChunk chunk;
    if (!reader->Read(&chunk)) return Invalid("the blob has no chunks");
    ASSIGN_OR_RETURN(BlobWriter blob, BlobWriter::Create(engine_.layout(), chunk.sha256()));
    auto next_check = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    do {
      RETURN_IF_ERROR(blob.Write(chunk.data()));
      // An upload has no end but the caller's, so a revocation must reach into it.
      if (const auto now = std::chrono::steady_clock::now(); now >= next_check) {
        RETURN_IF_ERROR(guard_.Recheck(*context, Access::kChange));
        next_check = now + std::chrono::seconds(1);
      }
    } while (reader->Read(&chunk));
    // A cut upload ends just as a whole one does. Only the hash tells them apart.
    return blob.Finish();
  });
}

grpc::Status Service::Apply(grpc::ServerContext* context, const v1::ApplyRequest* request,
                            grpc::ServerWriter<v1::ApplyEvent>* writer) {
  return guard_.Run(context, Access::kChange, [&](const std::string& certified) {
    return Stream(*context, *writer, Actor(request->actor(), certified),
                  [&](const Caller& caller) { return engine_.Apply(*request, caller); });
  });
}

grpc::Status Service::Stage(grpc::ServerContext* context, const v1::ApplyRequest* request,
                            grpc::ServerWriter<v1::ApplyEvent>* writer) {
  return guard_.Run(context, Access::kChange, [&](const std::string& certified) {
    return Stream(*context, *writer, Actor(request->actor(), certified),
                  [&](const Caller& caller) { return engine_.Stage(*request, caller); });
  });
}

grpc::Status Service::Reserve(grpc::ServerContext* context, const v1::ReserveRequest* request,
                              grpc::ServerWriter<v1::Report>* writer) {
  return guard_.Run(context, Access::kChange, [&](const std::string& certified) {
    const Caller caller = {.actor = Actor(request->actor(), certified),
                           .has_gone = [&] { return context->IsCancelled(); }};
    engine_.Reserve(request->id(), caller,
                    [&](const v1::Report& report) { writer->Write(report); });
    return OkStatus();
  });
}

grpc::Status Service::Describe(grpc::ServerContext* context, const v1::DescribeRequest* request,
                               v1::Report* report) {
  const Access access = request->root().empty() ? Access::kRead : Access::kChange;
  return guard_.Run(context, access, [&](const std::string&) {
    *report = engine_.Describe(*request);
    return OkStatus();
  });
}

grpc::Status Service::Prescribe(grpc::ServerContext* context, const v1::PrescribeRequest* request,
                                v1::Report* report) {
  return guard_.Run(context, Access::kChange, [&](const std::string&) {
    *report = engine_.Prescribe(*request);
    if (!guard_.tls_folder()) return OkStatus();
    if (const auto next_start = CheckInstallation(*guard_.tls_folder()); !next_start.ok()) {
      *report->add_findings() =
          MakeFinding(v1::Finding::ERROR, "agent.down", "", MessageOf(next_start), "", "");
    }
    return OkStatus();
  });
}

grpc::Status Service::Attach(grpc::ServerContext* context, const v1::AttachRequest* /*request*/,
                             grpc::ServerWriter<v1::ApplyEvent>* writer) {
  return guard_.Run(context, Access::kRead, [&](const std::string& certified) {
    return Stream(*context, *writer, certified,
                  [&](const Caller& caller) { return engine_.Attach(caller); });
  });
}

grpc::Status Service::Generations(grpc::ServerContext* context,
                                  const v1::GenerationsRequest* /*request*/, v1::Report* report) {
  return guard_.Run(context, Access::kRead, [&](const std::string&) {
    *report = engine_.Generations();
    return OkStatus();
  });
}

grpc::Status Service::Doctor(grpc::ServerContext* context, const v1::DoctorRequest* request,
                             v1::Report* report) {
  // A path would let the caller choose what is read and run.
  return guard_.Run(context, NamesFiles(*request) ? Access::kChange : Access::kRead,
                    [&](const std::string&) {
                      const auto diagnosis = engine_.Doctor({*request});
                      if (diagnosis.ok()) *report = *diagnosis;
                      if (!diagnosis.ok()) AddFailure(*report, diagnosis.status(), "doctor.input");
                      return OkStatus();
                    });
}

grpc::Status Service::Recover(grpc::ServerContext* context, const v1::RecoverRequest* request,
                              v1::Report* report) {
  return guard_.Run(context, Access::kChange, [&](const std::string& certified) {
    const std::string actor = Actor(request->actor(), certified);
    if (request->mend_records()) *report = engine_.MendRecords(actor);
    if (report->outcome() != v1::Report::CHANGED && report->findings().empty())
      *report = engine_.Recover(actor, false);
    return OkStatus();
  });
}

grpc::Status Service::Status(grpc::ServerContext* context, const v1::StatusRequest* request,
                             v1::Report* report) {
  return guard_.Run(context, Access::kRead, [&](const std::string&) {
    *report = engine_.Check(request->verify(), request->smoke());
    return OkStatus();
  });
}

}  // namespace gpuform::agent
