// The engine under many threads. It needs no gRPC, so ThreadSanitizer can judge it.
#include "agent/engine/engine.h"

#include <fcntl.h>

#include <atomic>

#include "agent/host/machine.h"
#include "agent/state/blob_writer.h"
#include "common/parallel.h"
#include "common/unpack.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Its toolkit has only headers, so nothing is probed and the loader is left alone.
class SharedEngine : public testing::Test {
 protected:
  SharedEngine() {
    scratch_.Write("etc/ld.so.conf", "include ld.so.conf.d/*.conf\n");
    request_.mutable_stack()->set_name("test");
    request_.mutable_stack()->set_platform(kPlatform);
    v1::Toolkit& toolkit = *request_.mutable_stack()->add_toolkits();
    toolkit.set_version("13.0");
    toolkit.set_release("13.0.1");
    toolkit.set_source("nvidia");
  }

  void Add(const std::string& component, bool with_shared_file = false) {
    std::vector<Member> members;
    if (with_shared_file) members.push_back({"top/include/shared.h", std::string(1 << 20, 's')});
    for (int i = 0; i < 20; ++i)
      members.push_back({Format("top/include/deep/{}{}.h", component, i), component});
    const std::string archive = scratch_.Archive(component + ".tar.xz", members);
    v1::Artifact& artifact = *request_.mutable_stack()->mutable_toolkits(0)->add_artifacts();
    artifact.set_component(component);
    artifact.set_format(v1::Artifact::REDISTRIBUTABLE);
    artifact.set_sha256(Must(Sha256OfFile(archive)));
    const ScratchFolder seen = Must(ScratchFolder::Create(scratch_.Path()));
    (*request_.mutable_contents())[artifact.sha256()] =
        Must(Unpack(archive, artifact, seen.path()));
    BlobWriter blob = Must(BlobWriter::Create(engine_.layout(), artifact.sha256()));
    Must(blob.Write(Must(ReadFile(archive))));
    Must(blob.Finish());
  }

  v1::Report Apply(const v1::PlanRequest& wanted) const {
    v1::ApplyRequest request;
    *request.mutable_request() = wanted;
    request.set_token(engine_.Plan(wanted).plan().token());
    return engine_.Apply(request, {"test", [](const auto&) {}, [] { return false; }});
  }

  std::string Live(const std::string& header) const {
    return "usr/local/cuda-13.0/include/" + header;
  }

  Scratch scratch_;
  Engine engine_{Layout::Below(scratch_.Path())};
  v1::PlanRequest request_;
};

TEST_F(SharedEngine, ComponentsThatShareAFileUnpackTogether) {
  for (const char* component : {"cublas", "cufft", "curand", "npp"}) Add(component, true);
  for (const char* component : {"cusparse", "nvjpeg", "nvtx"}) Add(component);
  const v1::Report report = Apply(request_);
  ASSERT_EQ(report.outcome(), v1::Report::CHANGED) << report.DebugString();
  EXPECT_EQ(Must(ListFolder(scratch_.Path(Live("deep")))).size(), 140U);
  EXPECT_EQ(engine_.Check(true).state(), v1::Report::VERIFIED);
}

TEST_F(SharedEngine, OfManyCallersOneChangesTheNodeAndNoneSeesDrift) {
  for (const char* component : {"cublas", "cufft", "curand"}) {
    Add(component);
    std::atomic<int> changes = 0;
    InParallel(12, 6, [&](size_t i) {
      if (i % 2 == 0) changes += Apply(request_).outcome() == v1::Report::CHANGED ? 1 : 0;
      EXPECT_NE(engine_.Check(false).state(), v1::Report::DRIFTED);
    });
    // A caller that another had in its way may itself have been in the way of the rest.
    changes += Apply(request_).outcome() == v1::Report::CHANGED ? 1 : 0;
    EXPECT_EQ(changes, 1);
    EXPECT_EQ(engine_.Check(true).state(), v1::Report::VERIFIED);
  }
}

TEST_F(SharedEngine, ARollbackSeesAWriteToAFileThatTwoTreesShare) {
  Add("cublas");
  Apply(request_);
  Add("curand");
  Apply(request_);
  const std::string header = scratch_.Path(Live("deep/cublas0.h"));
  Must(WriteAll(Must(OpenFile(header, O_WRONLY)).get(), "X", header));
  EXPECT_EQ(engine_.Check(false).state(), v1::Report::DRIFTED);
  v1::PlanRequest back;
  back.mutable_rollback();
  EXPECT_EQ(Apply(back).generation(), 1U);
  EXPECT_EQ(Must(ReadFile(header)), "cublas");
}

}  // namespace
}  // namespace gpuform::agent
