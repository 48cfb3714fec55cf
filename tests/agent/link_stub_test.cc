#include "agent/resources/link_stub.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

TEST(LinkStub, HasEveryNameThatAProgramMayLink) {
  EXPECT_THAT(DriverFunctions(R"(
#define cuMemcpyHtoD   __CUDA_API_PTDS(cuMemcpyHtoD_v2)
#define CUDA_VERSION 13000
 * Call cuInComment() first.
typedef void (CUDA_CB *cuNotAFunction)(void);
CUresult CUDAAPI cuInit(unsigned int Flags);)"),
              ElementsAre("cuInit", "cuMemcpyHtoD", "cuMemcpyHtoD_v2", "cuMemcpyHtoD_v2_ptds"));
}

TEST(LinkStub, LinkersTakeItAndTheLoaderRunsIt) {
  const Scratch scratch;
  const std::string stub = StubLibrary("libcuda.so.1", {"cuInit", "cuMemAlloc_v2"});
  scratch.Write("link/libcuda.so", stub);
  scratch.Write("run/libcuda.so.1", stub);
  const std::string source = scratch.Write("main.c", R"(
#include <stdio.h>
int cuInit(), cuMemAlloc_v2();
int main() { printf("%d %d", cuInit(), cuMemAlloc_v2()); })");
  for (const char* linker : {"-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=mold"}) {
    Must(Tool({"cc", linker, source, "-L" + scratch.Path("link"), "-lcuda", "-Wl,--fatal-warnings",
               "-Wl,-rpath," + scratch.Path("run"), "-o", scratch.Path("main")}));
    EXPECT_EQ(Must(Tool({"env", scratch.Path("main")})), "34 34") << linker;
  }
}

}  // namespace
}  // namespace gpuform::agent
