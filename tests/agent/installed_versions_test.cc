#include "agent/planning/installed_versions.h"

#include "common/text.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace installed_versions_test {

class InstalledVersionsTest : public testing::Test {
 protected:
  void Link(const std::string& name, const std::string& target) const {
    Must(MakeLinkInside(scratch_.Path(), "usr/local/" + name, target));
  }

  // Each as "NAME VERSION RELEASE", with a * for the default.
  Strings Toolkits(v1::Report report = {}) const {
    AddInstalledToolkits(layout_, report);
    Strings lines;
    for (const v1::InstalledToolkit& one : report.toolkits()) {
      lines.push_back(Format("{} {} {}{}", BaseName(one.path()), one.version(), one.release(),
                             one.is_default() ? "*" : ""));
    }
    return lines;
  }

  void WriteInSite(const std::string& name, const std::string& content) const {
    scratch_.Write("env/pyvenv.cfg", "");
    scratch_.Write("env/lib/python3.12/site-packages/" + name, content);
  }

  std::string Torch() const {
    const v1::FoundEnvironment found = ReadInstalledTorch(scratch_.Path("env"));
    if (found.packages().empty()) return "absent";
    return found.packages(0).version() + " for " + found.packages(0).cuda();
  }

  Scratch scratch_;
  Layout layout_ = Layout::Below(scratch_.Path());
};

TEST_F(InstalledVersionsTest, ListsEachToolkitOfAHostWithNoPlaybookOnce) {
  scratch_.Write("usr/local/cuda-12.8/version.json", R"({"cuda": {"version": "12.8.1"}})");
  scratch_.Write("usr/local/cuda-13.0/lib64/libcudart.so.13.0.88", "");
  scratch_.Write("usr/local/cuda-13.0/version.json", "{");
  scratch_.Write("usr/local/cuda-11.8/left-by-the-uninstaller", "");
  Link("cuda-12", "cuda-12.8");
  Link("cuda", "cuda-12");
  EXPECT_THAT(Toolkits(), ElementsAre("cuda-12.8 12.8 12.8.1*", "cuda-13.0 13.0 "));
}

TEST_F(InstalledVersionsTest, TheDefaultIsWhereTheLinkLeadsAndNotWhatTheStackAsks) {
  scratch_.Write("usr/local/cuda-13.0/version.json", R"({"cuda": {"version": "13.0.1"}})");
  scratch_.Write("opt/mine/version.json", R"({"cuda": {"version": "11.4.20210623"}})");
  v1::Report report;
  v1::InstalledToolkit& managed = *report.add_toolkits();
  managed.set_path(layout_.Toolkit("13.0"));
  managed.set_version("13.0");
  managed.set_is_default(true);
  EXPECT_THAT(Toolkits(report), ElementsAre("cuda-13.0 13.0 "));
  Link("cuda", "../../opt/mine");
  EXPECT_THAT(Toolkits(report), ElementsAre("cuda-13.0 13.0 ", "cuda 11.4 *"));
}

TEST_F(InstalledVersionsTest, TorchHasTheLabelThatItsWheelsNameLacks) {
  EXPECT_EQ(Torch(), "absent");
  WriteInSite("torch_geometric-2.6.1.dist-info/METADATA", "");
  EXPECT_EQ(Torch(), "absent");
  WriteInSite("torch-2.10.0.dist-info/METADATA", "");
  EXPECT_EQ(Torch(), "2.10.0 for ");
  WriteInSite("torch/version.py", "__version__ = '2.10.0+cu128'\ncuda: Optional[str] = '12.8'\n");
  EXPECT_EQ(Torch(), "2.10.0+cu128 for 12.8");
  WriteInSite("torch/version.py", "__version__ = '2.10.0+cpu'\ncuda: Optional[str] = None\n");
  EXPECT_EQ(Torch(), "2.10.0+cpu for ");
}

TEST_F(InstalledVersionsTest, OnlyAVersionIsPassedOnFromAUsersFile) {
  WriteInSite("torch/version.py", "__version__ = 'not a version'\ncuda = '\xff'\n");
  EXPECT_EQ(Torch(), " for ");
}

}  // namespace installed_versions_test
}  // namespace gpuform::agent
