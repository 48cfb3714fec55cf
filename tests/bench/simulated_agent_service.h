// The Agent service of simulated_agents.cc. A node takes one change: it asks for its archives'
// lists of files, has the archives already, and restarts the stack's services. Every step succeeds
// at once.
#pragma once

#include "common/protocol.h"
#include "common/revocations.h"
#include "gpuform/v1/agent.grpc.pb.h"
#include "tests/bench/simulated_node.h"

namespace gpuform::controller {

class ServingStream final : public NodeStream<v1::ServingEvent> {
 public:
  explicit ServingStream(Node& node) : NodeStream(node) { Tell(); }

 private:
  void SendNews() override { Send(std::make_shared<v1::ServingEvent>()); }
};

class AgentService final : public v1::Agent::CallbackService {
  using Context = grpc::CallbackServerContext;

  static v1::Report StatusOf(const Node& node) {
    v1::Report report = node.state->state().report();
    if (!node.last_change) return report;
    report.set_generation(report.generation() + 1);
    *report.mutable_last_change() = *node.last_change;
    return report;
  }

  static void AddChanges(const v1::Stack& stack, v1::Report& report) {
    const auto add = [&](const char* resource, const std::string& summary) {
      v1::Change& change = *report.add_changes();
      change.set_resource(resource);
      change.set_summary(summary);
    };
    for (const v1::Toolkit& toolkit : stack.toolkits()) {
      add("toolkit", "install CUDA " + toolkit.version());
    }
    for (const v1::Service& service : stack.services()) {
      add("service", "restart " + service.unit());
      report.mutable_plan()->add_restarts(service.unit());
    }
  }

  static v1::Report PlanOf(const Node& node, const v1::PlanRequest& request) {
    v1::Report report = StatusOf(node);
    v1::Plan& plan = *report.mutable_plan();
    plan.set_token("token");
    if (node.last_change) return report;
    report.clear_checks();
    report.set_state(v1::Report::PENDING);
    for (const v1::Artifact& artifact : ArchivesOf(request.stack())) {
      if (!request.contents().contains(artifact.sha256())) {
        plan.add_needs_contents(artifact.sha256());
      }
    }
    if (plan.needs_contents().empty()) AddChanges(request.stack(), report);
    return report;
  }

  static grpc::ServerWriteReactor<v1::ApplyEvent>* EndWith(Node& node, v1::Report report) {
    const auto event = std::make_shared<v1::ApplyEvent>();
    *event->mutable_report() = std::move(report);
    auto* stream = new NodeStream<v1::ApplyEvent>(node);
    stream->Send(event);
    stream->End(node.Refusal());
    return stream;
  }

  grpc::ServerUnaryReactor* Hello(Context* context, const v1::HelloRequest* /*request*/,
                                  v1::HelloResponse* response) override {
    const std::lock_guard lock(mutex);
    context->AddTrailingMetadata(kRevocationsTrailer, Revocations().Digest());
    response->set_version(std::string(ProgramVersion()));
    response->set_protocol(kProtocol);
    response->set_platform(std::string(kPlatforms[0]));
    return Answer(*context, NodeOf(*context).Refusal());
  }

  grpc::ServerUnaryReactor* Status(Context* context, const v1::StatusRequest* /*request*/,
                                   v1::Report* report) override {
    const std::lock_guard lock(mutex);
    Node& node = NodeOf(*context);
    ++node.calls["Status"];
    *report = StatusOf(node);
    return Answer(*context, node.Refusal());
  }

  grpc::ServerUnaryReactor* Plan(Context* context, const v1::PlanRequest* request,
                                 v1::Report* report) override {
    const std::lock_guard lock(mutex);
    *report = PlanOf(NodeOf(*context), *request);
    return Answer(*context, NodeOf(*context).Refusal());
  }

  grpc::ServerWriteReactor<v1::Report>* Reserve(Context* context,
                                                const v1::ReserveRequest* /*request*/) override {
    const std::lock_guard lock(mutex);
    auto* stream = new NodeStream<v1::Report>(NodeOf(*context));
    stream->Send(std::make_shared<v1::Report>());
    stream->Tell();
    return stream;
  }

  grpc::ServerWriteReactor<v1::ServingEvent>* WatchServing(
      Context* context, const v1::WatchServingRequest* /*request*/) override {
    const std::lock_guard lock(mutex);
    ++NodeOf(*context).calls["WatchServing"];
    return new ServingStream(NodeOf(*context));
  }

  grpc::ServerWriteReactor<v1::ApplyEvent>* Stage(Context* context,
                                                  const v1::ApplyRequest* /*request*/) override {
    const std::lock_guard lock(mutex);
    v1::Report report;
    report.set_outcome(v1::Report::UNCHANGED);
    return EndWith(NodeOf(*context), report);
  }

  grpc::ServerWriteReactor<v1::ApplyEvent>* Apply(Context* context,
                                                  const v1::ApplyRequest* request) override {
    const std::lock_guard lock(mutex);
    Node& node = NodeOf(*context);
    ++node.calls["Apply"];
    const bool changes = !node.last_change && node.Refusal().ok();
    if (changes) {
      node.last_change.emplace().set_id(request->change_id());
      node.last_change->set_outcome(v1::Report::CHANGED);
      for (OpenStream* stream : std::set(node.streams)) stream->Tell();
    }
    v1::Report report = StatusOf(node);
    report.set_outcome(changes ? v1::Report::CHANGED : v1::Report::UNCHANGED);
    if (changes) AddChanges(request->request().stack(), report);
    return EndWith(node, std::move(report));
  }
};

}  // namespace gpuform::controller
