// cuDNN and NCCL, from a playbook's text to the lock.
#include "common/sha256.h"
#include "controller/sources/lock_file.h"
#include "controller/sources/locker.h"
#include "controller/sources/nvidia_add_ons.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

class AddOnLocks : public testing::Test {
 protected:
  StatusOr<std::vector<StackSpec>> Read(const std::string& stack) const {
    return Must(Playbook::Load(scratch_.Write("p.yaml", "stack: " + stack))).Stacks({{}});
  }

  // Updates `lock_` for one toolkit, through the lock's file.
  Status Lock(const std::string& toolkit) {
    ASSIGN_OR_RETURN(const auto stacks,
                     Read(Format("{{toolkits: {{mirror: '{}', {}}}}}", mirror_, toolkit)));
    Sources sources(cache_);
    ASSIGN_OR_RETURN(const lock::File next, UpdateLock(lock_, stacks, sources));
    Must(WriteLock(scratch_.Path("p.lock"), next));
    lock_ = Must(ReadLock(scratch_.Path("p.lock")));
    return OkStatus();
  }

  // The file that locking pins for a component on x86-64, or the error.
  std::string Pinned(const std::string& toolkit, const std::string& component) {
    if (const Status locked = Lock(toolkit); !locked.ok()) return Said(locked);
    for (const lock::Artifact& artifact : lock_.toolkits(0).platforms(0).artifacts()) {
      if (artifact.component() == component) return artifact.file();
    }
    return "none";
  }

  static nlohmann::json ArchiveEntry(const std::string& file) {
    return {{"relative_path", file}, {"sha256", Sha256Of(file)}, {"size", "1"}};
  }

  void Cuda(const std::string& release) const {
    nlohmann::json manifest;
    for (const Component& component : Components()) {
      const std::string& key = component.manifest_keys.front();
      manifest[key] = {{"version", release}, {"linux-x86_64", ArchiveEntry(key + release)}};
    }
    scratch_.Write(Format("compute/cuda/redist/redistrib_{}.json", release), manifest.dump());
  }

  void Cudnn(const std::string& version, const Strings& variants,
             const std::string& folder = "compute/cudnn/redist") const {
    nlohmann::json entry = {{"version", version}};
    for (const std::string& variant : variants) {
      entry["linux-x86_64"][variant] = ArchiveEntry(version + "_" + variant);
      scratch_.Write(Format("{}/{}_{}", folder, version, variant), "archive");
    }
    scratch_.Write(Format("{}/redistrib_{}.json", folder, Version::Of(version).Text(3)),
                   nlohmann::json{{"cudnn", entry}}.dump());
  }

  void Tarball(const std::string& version, const std::string& cuda) const {
    scratch_.Write(Format("compute/redist/nccl/v{0}/nccl_{0}-1+cuda{1}_x86_64.txz", version, cuda),
                   version + cuda);
  }

  // Where the locked add-on would be downloaded from, below the scratch folder.
  std::string Place(const std::string& component) const {
    const auto& pins = lock_.toolkits(0).platforms(0).artifacts();
    const auto pin = std::ranges::find(pins, component, &lock::Artifact::component);
    const std::string path = LocalPath(Must(NvidiaSource(mirror_, cache_)->Locate(*pin)).url);
    return Exists(path) ? path.substr(path.find("compute/")) : "absent: " + path;
  }

  Scratch scratch_;
  Progress progress_{-1};
  Cache cache_{scratch_.Path("cache"), progress_};
  std::string mirror_ = scratch_.Path("compute/cuda/redist");
  lock::File lock_;
};

TEST_F(AddOnLocks, APlaybookNamesThemWithOrWithoutAVersion) {
  const auto components = [&](const std::string& list) {
    const auto stacks = Read(Format("{{toolkits: {{version: 13.0, components: {}}}}}", list));
    return stacks.ok() ? Join((*stacks)[0].stack.toolkits(0).components()) : Said(stacks);
  };
  EXPECT_EQ(components("[nvcc, cudnn==9.15, nccl]"), "cudnn==9.15, nccl, nvcc");
  EXPECT_EQ(components("['cuDNN == 9.15.*', libnccl==2.28.9]"), "cudnn==9.15, nccl==2.28.9");
  for (const char* wrong : {"cudnn>=9", "cudnn=9.15", "cudnn==", "cudnn==latest"})
    EXPECT_THAT(components(wrong), HasSubstr("cudnn==X.Y for the newest X.Y"));
  EXPECT_THAT(components("nvcc==13.0"), HasSubstr("Only cudnn and nccl"));
  EXPECT_THAT(components("[cudnn, cudnn==9.15]"), HasSubstr("cudnn is listed already"));
  EXPECT_THAT(components("cudn==9"), HasSubstr("Did you mean 'cudnn'?"));
}

TEST_F(AddOnLocks, OnlyThePlaybookAsksForThem) {
  const auto asked = [&](const std::string& more) {
    const v1::Toolkit toolkit = Must(Read("{toolkits: {version: 13.0" + more))[0].stack.toolkits(0);
    return Join(toolkit.components()) + "; " + Join(toolkit.optional());
  };
  EXPECT_THAT(asked("}}"), Not(testing::ContainsRegex("cudnn|nccl")));
  EXPECT_EQ(asked("}, headers: {toolkit: 13.0, need: cudnn.h}}"), asked("}}"));
  const std::string installs = "}, headers: {toolkit: 13.0, need: nccl.h, via: install}}";
  EXPECT_THAT(asked(installs), testing::StartsWith("nccl, nvcc;"));
  EXPECT_THAT(asked(", components: nccl==2.28" + installs), testing::StartsWith("nccl==2.28;"));
}

TEST_F(AddOnLocks, AToolkitMayBeSpelledAsAptDoes) {
  const auto stack = [&](const std::string& dot) {
    return Must(
        Read(Format("{{toolkits: [{{version: 13{0}0{0}1}}, {{version: 12{0}8}}, "
                    "{{version: 12{0}4, state: absent}}], default_toolkit: 13{0}0, "
                    "headers: {{toolkit: 13{0}0, need: curand.h, from: 12{0}8}}, "
                    "services: {{unit: a, toolkit: 13{0}0}}}}",
                    dot)))[0];
  };
  EXPECT_EQ(stack("-").stack.DebugString(), stack(".").stack.DebugString());
  EXPECT_EQ(stack("-").toolkits[1].request.version(), "13.0.1");
  for (const char* wrong : {"13-", "13--0", "13.0-1"}) {
    EXPECT_THAT(Said(Read(Format("{{toolkits: {{version: {} }}}}", wrong))),
                HasSubstr("not a CUDA version"));
  }
}

TEST_F(AddOnLocks, CudnnIsTheNewestThatFitsTheVersionAndTheCudaMajor) {
  Cuda("12.8.1");
  Cuda("13.0.1");
  Cudnn("9.9.0.52", {"cuda11", "cuda12"});
  Cudnn("9.15.0.57", {"cuda12", "cuda13"});
  Cudnn("9.15.1.9", {"cuda12", "cuda13"});
  Cudnn("9.30.0.1", {"cuda13"});
  const auto fresh = [&](const std::string& toolkit) {
    lock_.Clear();
    return Pinned(toolkit, "cudnn");
  };
  EXPECT_EQ(fresh("version: 13.0, components: cudnn"), "9.30.0.1_cuda13");
  EXPECT_EQ(fresh("version: 12.8, components: cudnn"), "9.15.1.9_cuda12");
  EXPECT_EQ(fresh("version: 13.0, components: cudnn==9.15"), "9.15.1.9_cuda13");
  EXPECT_EQ(fresh("version: 13.0, components: cudnn==9.15.0.57"), "9.15.0.57_cuda13");
  EXPECT_EQ(Place("cudnn"), "compute/cudnn/redist/9.15.0.57_cuda13");
  for (const char* absent : {"9.9", "9.1", "9.15.0.58", "13.0"}) {
    EXPECT_THAT(fresh(Format("version: 13.0, components: cudnn=={}", absent)),
                AllOf(HasSubstr(Format("has no cudnn {} for CUDA 13", absent)),
                      HasSubstr("it has 9.15.0.57, 9.15.1.9, 9.30.0.1.")));
  }
}

TEST_F(AddOnLocks, APinStaysWhileThePlaybookAllowsIt) {
  for (const char* release : {"12.8.1", "13.0.1", "13.1.0"}) Cuda(release);
  Cudnn("9.14.0.64", {"cuda12", "cuda13"});
  Must(Lock("version: 13.0, components: cudnn"));
  Cudnn("9.15.1.9", {"cuda12", "cuda13"});
  for (const char* toolkit :
       {"version: 13.0, components: [cudnn, nvcc]", "version: 13.0, components: cudnn==9",
        "version: 13.1, components: cudnn"})
    EXPECT_EQ(Pinned(toolkit, "cudnn"), "9.14.0.64_cuda13");
  v1::FoundRelease found;
  found.set_release("13.0.1");
  const lock::Toolkit for_other_update = Must(LockInstalledRelease(
      lock_.toolkits(0).request(), found, *NvidiaSource(mirror_, cache_), lock_));
  EXPECT_THAT(for_other_update.DebugString(), HasSubstr("9.14.0.64_cuda13"));

  EXPECT_EQ(Pinned("version: 13.1, components: cudnn==9.15", "cudnn"), "9.15.1.9_cuda13");
  EXPECT_EQ(Pinned("version: 12.8, components: cudnn==9.15", "cudnn"), "9.15.1.9_cuda12");
}

TEST_F(AddOnLocks, NcclComesFromItsTarballsOrItsManifests) {
  Cuda("12.8.1");
  Cuda("13.0.1");
  for (const char* cuda : {"12.2", "12.4", "12.9"}) Tarball("2.26.5", cuda);
  for (const char* cuda : {"12.9", "13.0"}) Tarball("2.28.9", cuda);
  Cuda("12.2.2");
  EXPECT_THAT(Pinned("version: 12.2, components: nccl==2.26", "nccl"), HasSubstr("+cuda12.2"));
  EXPECT_EQ(Pinned("version: 12.8, components: nccl==2.26", "nccl"),
            "v2.26.5/nccl_2.26.5-1+cuda12.9_x86_64.txz");
  EXPECT_THAT(Pinned("version: 13.0, components: nccl==2.26", "nccl"),
              HasSubstr("no nccl 2.26 for CUDA 13 For CUDA 13 it has 2.28.9."));
  Must(Lock("version: 13.0, components: nccl"));
  EXPECT_EQ(Place("nccl"), "compute/redist/nccl/v2.28.9/nccl_2.28.9-1+cuda13.0_x86_64.txz");
  EXPECT_THAT(lock_.DebugString(), HasSubstr(Sha256Of("2.28.913.0")));

  const nlohmann::json entry = {{"version", "2.31.2"}, {"linux-x86_64", ArchiveEntry("new")}};
  scratch_.Write("compute/nccl/redist/redistrib_2.31.2-cuda13.3.json",
                 nlohmann::json{{"nccl", entry}}.dump());
  scratch_.Write("compute/nccl/redist/new", "archive");
  lock_.Clear();
  Must(Lock("version: 13.0, components: nccl"));
  EXPECT_EQ(Place("nccl"), "compute/nccl/redist/new");
}

TEST_F(AddOnLocks, AMirrorMayHoldEverythingInOneFolder) {
  Cuda("13.0.1");
  EXPECT_THAT(Pinned("version: 13.0, components: nccl", "nccl"),
              HasSubstr("Put NVIDIA's nccl_*.txz there"));
  Cudnn("9.14.0.64", {"cuda13"}, "compute/cuda/redist");
  scratch_.Write("compute/cuda/redist/nccl_2.28.9-1+cuda13.0_x86_64.txz", "archive");
  Must(Lock("version: 13.0, components: [cudnn, nccl]"));
  EXPECT_EQ(Place("cudnn"), "compute/cuda/redist/9.14.0.64_cuda13");
  EXPECT_EQ(Place("nccl"), "compute/cuda/redist/nccl_2.28.9-1+cuda13.0_x86_64.txz");
}

TEST_F(AddOnLocks, WithAptOnlyTheyAreLocked) {
  Cudnn("9.14.0.64", {"cuda13"});
  EXPECT_EQ(Pinned("version: 13.0, source: apt, components: [nvcc, cudnn]", "cudnn"),
            "9.14.0.64_cuda13");
  EXPECT_EQ(lock_.toolkits(0).release(), "13.0");
  EXPECT_EQ(lock_.toolkits(0).platforms(0).artifacts_size(), 1);
  for (const char* toolkit :
       {"source: apt, components: nvcc", "source: existing, components: cudnn"}) {
    Must(Lock(Format("version: 13.0, {}", toolkit)));
    EXPECT_THAT(lock_.toolkits(), IsEmpty());
  }
}

TEST_F(AddOnLocks, NvidiasOwnManifestGivesBothPlatforms) {
  mirror_ = SamplePath("redist/cuda");
  if (mirror_.empty()) GTEST_SKIP() << "NVIDIA's manifests are absent; see GPUFORM_TEST_DATA";
  EXPECT_EQ(Pinned("version: 12.8, components: cudnn", "cudnn"),
            "cudnn/linux-x86_64/cudnn-linux-x86_64-9.14.0.64_cuda12-archive.tar.xz");
  Must(Lock("version: 13.0, components: cudnn==9.14"));
  EXPECT_THAT(lock_.toolkits(0).platforms(1).DebugString(),
              AllOf(HasSubstr("cudnn-linux-sbsa-9.14.0.64_cuda13"), HasSubstr("libcublas")));
}

TEST(AddOnListing, NamesAreFoundInAnyMarkup) {
  Strings builds;
  for (const std::string& name : NamesInListing(
           "<a href='redistrib_9.14.0.json'>a</a><A HREF=/x/redistrib_9.15.1.json>b</A>"
           "[{\"name\":\"nccl_2.28.9-1%2Bcuda13.0_aarch64.txz\"}] redistrib_9.16.0.json.asc "
           "redistrib_9.17.0-rc1.json redistrib_v2.schema.json")) {
    if (const auto build = ReadBuildName(name))
      builds.push_back(build->version.Text(3) + build->platform);
  }
  EXPECT_THAT(builds, ElementsAre("2.28.9linux-sbsa", "9.14.0", "9.15.1"));
}

}  // namespace
}  // namespace gpuform::controller
