#include "agent/planning/planner.h"

#include "agent/host/machine.h"
#include "agent/planning/plan_report.h"
#include "agent/state/blob_writer.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

class PlannerTest : public testing::Test {
 protected:
  PlannerTest() {
    scratch_.Write("etc/ld.so.conf", "include ld.so.conf.d/*.conf\n");
    stack().set_name("test");
    stack().set_platform(kPlatform);
  }
  v1::Stack& stack() { return *request_.mutable_stack(); }

  // A file in lib/ is a library, and may name what it needs after a space.
  void Has(const std::string& version, const std::string& component, const Strings& files) {
    auto& toolkits = *stack().mutable_toolkits();
    if (toolkits.empty() || toolkits.rbegin()->version() != version) toolkits.Add();
    v1::Toolkit& toolkit = *toolkits.rbegin();
    toolkit.set_version(version);
    toolkit.set_release(version + ".1");
    toolkit.set_source("nvidia");
    v1::Artifact& artifact = *toolkit.add_artifacts();
    artifact.set_component(component);
    artifact.set_sha256(Sha256Of(version + component));
    for (const std::string& text : files) {
      const Strings words = Split(text, " ");
      v1::File& file = *(*request_.mutable_contents())[artifact.sha256()].add_files();
      file.set_path(words[0]);
      if (text.starts_with("lib/")) file.set_soname(BaseName(words[0]));
      file.mutable_needed()->Assign(words.begin() + 1, words.end());
    }
  }

  void Needs(const std::string& version, const std::string& header) {
    v1::Headers& headers = *stack().add_headers();
    headers.set_toolkit(version);
    headers.add_need(header);
  }

  StatusOr<NodePlan> Plan() { return PlanChange(layout_, gpus_, {}, request_); }

  Scratch scratch_;
  Layout layout_ = Layout::Below(scratch_.Path());
  probe::Gpus gpus_;
  v1::PlanRequest request_;
};

TEST_F(PlannerTest, AsksForContentsThatItLacks) {
  Has("13.0", "cudart", {});
  EXPECT_THAT(Must(Plan()).needs.contents, ElementsAre(Sha256Of("13.0cudart")));
}

TEST_F(PlannerTest, TheNearestToolkitLendsAComponentsWholeSet) {
  for (const char* version : {"12.4", "12.9"}) {
    Has(version, "cusparse",
        {"include/cusparse.h", "include/cusparse_v2.h", "lib/libcusparse.so.12"});
    Has(version, "cudart", {"include/cuda.h"});
  }
  Has("13.0", "cudart", {"include/cuda.h"});
  Needs("13.0", "cusparse.h");
  Needs("13.0", "cusparse_v2.h");
  const v1::Report report = RenderPlan(Must(Plan()));
  ASSERT_EQ(report.bridges_size(), 1);
  EXPECT_EQ(report.bridges(0).donor_release(), "12.9.1");
  EXPECT_THAT(report.bridges(0).headers(), ElementsAre("cusparse.h", "cusparse_v2.h"));
}

TEST_F(PlannerTest, TheCompilersOwnHeadersAreNeverLent) {
  for (const char* component : {"crt", "cudart", "cccl", "nvcc"}) {
    stack().clear_toolkits();
    stack().clear_headers();
    Has("12.8", component, {"include/new.h"});
    Has("13.0", "nvrtc", {"include/nvrtc.h"});
    Needs("13.0", "new.h");
    EXPECT_THAT(Said(Plan()), HasSubstr("only work with their own compiler")) << component;
  }
}

TEST_F(PlannerTest, TwoReleasesOfOneComponentAreNeverMixed) {
  Has("12.8", "curand", {"include/curand.h", "include/curand_old.h"});
  Has("13.0", "curand", {"include/curand.h"});
  Needs("13.0", "curand_old.h");
  EXPECT_THAT(Said(Plan()), HasSubstr("two releases cannot be mixed"));
}

TEST_F(PlannerTest, ASonameBringsWhatItLoadsAndNoMore) {
  Has("12.8", "cusparse", {"lib/libcusparse.so.12 libnvJitLink.so.12 libc.so.6"});
  Has("12.8", "nvjitlink", {"lib/libnvJitLink.so.12"});
  Has("12.8", "nvrtc", {"lib/libnvrtc.so.12", "lib/libnvrtc-builtins.so.12.8"});
  Has("12.8", "cudart", {"lib/libcudart.so.12"});
  stack().add_libraries("libcusparse.so.12");
  stack().add_libraries("libnvrtc.so.12");
  const Strings sonames = KeysOf(Must(Plan()).state.loader.registered);

  EXPECT_THAT(sonames, ElementsAre("libcusparse.so.12", "libnvJitLink.so.12",
                                   "libnvrtc-builtins.so.12.8", "libnvrtc.so.12"));
}

TEST_F(PlannerTest, NeverLinksAcrossSonames) {
  Has("13.0", "nvrtc", {"lib/libnvrtc.so.13"});
  stack().add_libraries("libnvrtc.so.12");
  EXPECT_THAT(Said(Plan()), HasSubstr("has libnvrtc.so.12 (only libnvrtc.so.13)"));
}

TEST_F(PlannerTest, RefusesTextThatWouldLeaveItsPlace) {
  Has("13.0", "cudart", {"include/cuda.h"});
  const v1::PlanRequest good = request_;
  const std::vector<std::function<void()>> faults = {
      [&] { stack().mutable_toolkits(0)->set_version("13.0/../../etc"); },
      [&] { stack().mutable_toolkits(0)->mutable_artifacts(0)->set_sha256("../state.db"); },
      [&] { stack().add_libraries("/tmp/libmine.so"); },
      [&] { stack().set_platform("windows-x86_64"); },
      [&] { Needs("13.0", "a.h>\n#include </etc/shadow"); },
      [&] { Has("13.0", "nvrtc", {"../outside"}); },
      [&] { Has("13.0", "nvidia_driver", {"lib/libcuda.so.1"}); }};
  for (const auto& fault : faults) {
    request_ = good;
    fault();
    EXPECT_THAT(Said(Plan()), HasSubstr("the stack has a bad"));
  }
}

TEST_F(PlannerTest, ABlobThatIsCutShortLeavesNothing) {
  {
    BlobWriter blob = Must(BlobWriter::Create(layout_, Sha256Of("whole")));
    EXPECT_EQ(Said(blob.Write("who")), "ok");
    EXPECT_THAT(Said(blob.Finish()), HasSubstr("arrived with the hash"));
  }
  EXPECT_THAT(Must(ListFolder(layout_.Blobs())), IsEmpty());
}

}  // namespace
}  // namespace gpuform::agent
