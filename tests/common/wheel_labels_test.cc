#include "common/wheel_labels.h"

#include <gtest/gtest.h>

namespace gpuform {
namespace {

TEST(WheelLabels, AVersionTellsItsCudaOnlyAfterThePlus) {
  EXPECT_EQ(CudaInVersion("2.9.1+cu130"), "13.0");
  EXPECT_EQ(CudaInVersion("0.0.32+pt29.CU128"), "12.8");
  EXPECT_EQ(CudaInVersion("2.8.3+cu12torch2.8cxx11abiTRUE"), "12");
  for (const char* version : {"2.9.1", "2.9.1+cpu", "1.0+cu", "1.0.cu128", ""})
    EXPECT_EQ(CudaInVersion(version), "") << version;
}

TEST(WheelLabels, ANameTellsItsMajor) {
  for (const char* project : {"nvidia-nccl-cu12", "jax-cuda12-plugin", "cupy-cuda12x"})
    EXPECT_EQ(CudaInName(project), "12") << project;
  for (const char* project : {"nvidia-cuda-nvrtc", "cuda-python", "cu2qu", ""})
    EXPECT_EQ(CudaInName(project), "") << project;
}

TEST(WheelLabels, TorchsVersionFileIsReadWithOrWithoutAnnotations) {
  constexpr char kFile[] =
      "__all__ = ['__version__', 'cuda']\r\n__version__ = \"2.9.1+cu130\"\r\n"
      "cuda_arch = '9.0'\ncuda: Optional[str] = '13.0'\nhip = None  # or '6.2'\n";
  EXPECT_EQ(AssignedPythonString(kFile, "__version__"), "2.9.1+cu130");
  EXPECT_EQ(AssignedPythonString(kFile, "cuda"), "13.0");
  EXPECT_EQ(AssignedPythonString(kFile, "hip"), "");
  EXPECT_EQ(AssignedPythonString(kFile, "xpu"), std::nullopt);
}

}  // namespace
}  // namespace gpuform
