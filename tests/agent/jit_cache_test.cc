#include "agent/host/file_system.h"
#include "agent/host/jit_cache_layout.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/mounts.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

using ::testing::UnorderedElementsAreArray;

Strings FilesBelow(const std::string& folder) {
  Strings files;
  Must(Walk(folder, [&](const std::string& path, const struct stat& info) {
    if (!S_ISDIR(info.st_mode)) files.push_back(path);
    return true;
  }));
  return files;
}

Strings CompilersFiles() {
  const std::string triton(52, 'Q');
  const std::string inductor(51, 'q');
  return {triton + "/add.cubin",
          triton + "/add.json",
          triton + "/__grp__add.json",
          std::string(64, 'e') + "/cuda_utils.so",
          "0.6.7/120f/cached_ops/sampling/sampling.so",
          "0.7.8/120f/cached_ops/gemm_sm120_cute_dsl/f16.o",
          "0.7.8/120f/cached_ops/kda_tirx_0123/kernel.so",
          "0.6.7/120f/generated/gemm/gemm_f16.cu",
          "py312_cu130/fused/lock",
          "py312_cu130/fused/fused_v2.so",
          "fused/build.ninja",
          "fused/fused.so",
          "qq/c" + inductor + ".py",
          "fxgraph/qq/f" + inductor + "/" + inductor,
          "triton/0/" + triton + "/add.ptx",
          "0123456789/rank_0_0/backbone/computation_graph.py",
          "cache/kernel.sm90_fp8_gemm.0123abcd/kernel.cubin"};
}

Strings OthersFiles() {
  return {"token",
          "hub/models--org--name/snapshots/0123/config.json",
          std::string(64, 'a') + "/config.json",
          std::string(52, 'Q') + "/notes.txt",
          "0.6.7/120f/cached_ops/sampling/notes.txt",
          "py312_cu130/fused/fused_vendor.so",
          "fused/vendor.o",
          "2024/kernel.cubin",
          "fused/fused.cu",
          "fused/main.cpp",
          "fused/uv.lock",
          "20250101120000/rank_0/model",
          "torch27-cxx11-cu126-x86_64-linux/ops.so",
          std::string(64, 'a') + "/mine.so",
          "kernels/mine.so",
          "cache/weights.bin",
          "cubins/downloaded.cubin"};
}

TEST(JitCache, OnlyWhatCompilersWriteIsSetAsideAndComesBack) {
  const Scratch scratch;
  Strings all = CompilersFiles();
  std::ranges::copy(OthersFiles(), std::back_inserter(all));
  for (const std::string& name : all)
    scratch.Write("cache/" + name, name.ends_with("/lock") ? "" : "x");
  stored::CacheSwap swap;
  swap.set_folder(scratch.Path("cache"));
  swap.set_from("old");
  swap.set_to("new");

  Must(PrepareSwap(swap));
  Must(SwapCache(swap));
  EXPECT_THAT(FilesBelow(swap.folder()), UnorderedElementsAreArray(OthersFiles()));
  EXPECT_THAT(FilesBelow(KeptCachePath(swap.folder(), "old")),
              UnorderedElementsAreArray(CompilersFiles()));

  // A build that was stopped has left this, and torch would wait for it for ever.
  std::erase(all, "py312_cu130/fused/lock");
  const std::string newer = std::string(52, 'Q') + "/add.cubin";
  scratch.Write("cache/" + newer, "of the new stack");
  for (int times = 0; times < 2; ++times) {
    Must(UndoSwap(swap));
    EXPECT_THAT(FilesBelow(swap.folder()), UnorderedElementsAreArray(all));
    EXPECT_EQ(Must(ReadFile(scratch.Path("cache/" + newer))), "x");
    EXPECT_THAT(FilesBelow(KeptCachePath(swap.folder(), "new")), ElementsAre(newer));
  }
}

TEST(JitCache, AUsersOwnBuildIsNoCache) {
  const Scratch scratch;
  scratch.Write("build/build.ninja", "# CMAKE generated file: DO NOT EDIT!\n");
  scratch.Write("build/libmine.so", "x");
  EXPECT_THAT(Must(ClassifyJitCache(scratch.Path())).own, IsEmpty());
}

TEST(JitCache, OfAKeptModulesLibrariesOnlyThoseThatItBuildsAreDeleted) {
  const Scratch scratch;
  scratch.Write("kept/ops_1f/build.ninja",
                "build a.o: compile a.cc\nbuild ops.so: link a.o vendor.o libvendor.so\n");
  for (const char* name : {"a.o", "a.o.d", "ops.so", "vendor.o", "libvendor.so"})
    scratch.Write(Format("kept/ops_1f/{}", name), "x");
  EXPECT_EQ(Must(ClassifyJitCache(scratch.Path("kept"))).own.back(), "ops_1f/build.ninja");
  Must(EmptyKeptCache(scratch.Path("kept")));
  EXPECT_THAT(Must(ListFolder(scratch.Path("kept/ops_1f"))),
              ElementsAre("libvendor.so", "vendor.o"));
}

TEST(JitCache, WeightsThatAnEarlierReleaseSetAsideAreNotDeleted) {
  const Scratch scratch;
  const std::string kept = BaseName(KeptCachePath("/cache", "old"));
  scratch.Write(kept + "/hub/weights", "x");
  scratch.Write(kept + "/" + CompilersFiles()[0], "x");
  scratch.Write("cache/token", "x");
  stored::CacheSwap swap;
  swap.set_folder(scratch.Path("cache"));
  swap.set_from("old");
  Must(PrepareSwap(swap));
  EXPECT_THAT(FilesBelow(scratch.Path()), ElementsAre(kept + "+/hub/weights", "cache/token"));
}

TEST(Mounts, AFuseIsRemoteUnlessItIsKnownToBeLocal) {
  for (const char* type :
       {"nfs4", "lustre", "ceph", "gpfs", "beegfs", "9p", "virtiofs", "fuse.s3fs", "fuse"})
    EXPECT_TRUE(IsNetworkFileSystem(type)) << type;
  for (const char* type : {"ext4", "xfs", "zfs", "overlay", "tmpfs", "fuseblk", "fuse.mergerfs"})
    EXPECT_FALSE(IsNetworkFileSystem(type)) << type;
}

}  // namespace
}  // namespace gpuform::agent
