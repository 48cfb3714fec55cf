#include "agent/doctor/description.h"
#include "agent/inspect/build_label.h"
#include "agent/resources/add_ons.h"
#include "common/components.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

TEST(AddOns, PlugInsAndTheFrontEndAreNotTheirFiles) {
  for (const char* path : {"include/cudnn.h", "include/cudnn_v9.h", "include/cudnn_ops_infer_v8.h",
                           "include/cudnn_gnn_ops.h", "lib/libcudnn.so", "lib/libcudnn_ext.so.9"})
    EXPECT_EQ(AddOnWithFile(path), FindComponent("cudnn")) << path;
  for (const char* path : {"include/nccl.h", "include/nccl_device/core.h", "lib/libnccl_static.a"})
    EXPECT_EQ(AddOnWithFile(path), FindComponent("nccl==2.28")) << path;
  for (const char* path : {"include/cudnn_frontend.h", "include/cudnn_backend_base.h",
                           "include/nccl_net.h", "lib/libnccl-net.so"})
    EXPECT_EQ(AddOnWithFile(path), nullptr) << path;
  EXPECT_EQ(FindComponent("nvcc==13.0"), nullptr);
  EXPECT_TRUE(OpensWithDlopen("libcudnn.so.9", "libcudnn_ext.so.9"));
  EXPECT_FALSE(OpensWithDlopen("libcudnn.so.9", "libcudnn_ops_infer.so.8"));
}

TEST(AddOns, ACopyInAnExistingToolkitIsKeptOrNamed) {
  const auto verdict = [](const std::string& own, const std::string& entry) {
    ToolkitState toolkit;
    toolkit.existing = ExistingToolkit{.root = "/cuda", .add_ons = {{"cudnn", own}}};
    toolkit.spec.add_components(entry);
    return Said(CheckOwnAddOns(toolkit));
  };
  for (const char* entry : {"cudnn", "cudnn==9", "cudnn==9.10", "cudnn==9.10.2.21", "nccl"})
    EXPECT_EQ(verdict("9.10.2", entry), "ok") << entry;
  EXPECT_THAT(verdict("9.10.2", "cudnn==9.1"),
              AllOf(HasSubstr("write cudnn==9.10.2"), HasSubstr("/cuda/lib64/libcudnn[._]*")));
  EXPECT_THAT(verdict("", "cudnn"), HasSubstr("has a part of cudnn"));
}

TEST(BuildLabels, OnlyTheWheelOfThatVersionGivesOne) {
  const auto version = [](const std::string& stated, const std::string& file) {
    Distribution package = {"sgl-kernel", stated};
    AddBuildLabel("https://example.com/v1+2/" + file, package);
    return package.version;
  };
  EXPECT_EQ(version("0.3.21", "sgl_kernel-0.3.21%2Bcu130-cp310-abi3-any.whl"), "0.3.21+cu130");
  EXPECT_EQ(version("0.3.21+cu130", "sgl_kernel-0.3.21+cu130-cp310-abi3-any.whl"), "0.3.21+cu130");
  for (const char* file : {"sgl_kernel-0.3.21-cp310-abi3-any.whl", "sgl_kernel-0.3.21+cu130.tar.gz",
                           "sgl_kernel-0.3.2+cu130-cp310-abi3-any.whl",
                           "other-0.3.21+cu130-a-b-c.whl", "sgl_kernel-0.3.21+%1B-a-b-c.whl"})
    EXPECT_EQ(version("0.3.21", file), "0.3.21") << file;
}

TEST(BuildLabels, APinAsFoundMayLackTheLabelOfItsOwnCuda) {
  facts::Inventory::Package package;
  package.set_name("sgl-kernel");
  package.set_version("0.3.21+cu130");
  package.set_version_in_metadata("0.3.21");
  v1::Python spec;
  spec.add_wheels()->set_name("sgl-kernel");
  spec.mutable_wheels(0)->set_version("0.3.21");
  spec.set_cuda("13.0");
  EXPECT_EQ(VersionToCompare(spec, package), "0.3.21+cu130");
  spec.set_as_found(true);
  EXPECT_EQ(VersionToCompare(spec, package), "0.3.21");
  spec.set_cuda("12.8");
  EXPECT_EQ(VersionToCompare(spec, package), "0.3.21+cu130");
}

}  // namespace
}  // namespace gpuform::agent
