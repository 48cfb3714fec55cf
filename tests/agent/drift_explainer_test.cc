#include "agent/drift/drift_explainer.h"

#include <unistd.h>

#include "agent/drift/drop_in_explainer.h"
#include "agent/host/entry.h"
#include "agent/host/machine.h"
#include "agent/verifying/status.h"
#include "common/sha256.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace drift_explainer_test {

// Each edit as "ACTION key/key value".
Strings EditsOf(const v1::Drift& drift) {
  Strings edits;
  for (const v1::Drift::Edit& edit : drift.edits()) {
    edits.push_back(Format("{} {} {}", v1::Drift::Edit::Action_Name(edit.action()),
                           Join(edit.keys(), "/"), edit.value()));
  }
  return edits;
}

// An ld.so.cache in glibc's format, with one entry. ldconfig is not used, since even with -C it
// writes to this machine's /var/cache.
std::string LoaderCacheWith(const std::string& path) {
  const std::string soname = BaseName(path);
  const std::string strings = soname + '\0' + path + '\0';
  std::string bytes = "glibc-ld.so.cache1.1";
  const auto append = [&](std::initializer_list<size_t> numbers) {
    for (const size_t number : numbers) {
      for (const int shift : {0, 8, 16, 24}) bytes += static_cast<char>(number >> shift);
    }
  };
  constexpr size_t kStringsOffset = 48 + 24;
  const size_t flags = std::string_view(kPlatform) == "linux-x86_64" ? 0x0303 : 0x0a03;
  append({1, strings.size(), 0, 0, 0, 0, 0});
  append({flags, kStringsOffset, kStringsOffset + soname.size() + 1, 0, 0, 0});
  return bytes + strings;
}

// A node below a scratch folder, as an apply leaves it: CUDA 13.0 is installed, is the default, and
// is registered with the loader. Each test changes it by hand.
class DriftExplainerTest : public testing::Test {
 protected:
  DriftExplainerTest() {
    Must(MakeFolders(layout_.state));
    Must(MakeFolders(layout_.prefix));
    scratch_.Write("etc/ld.so.conf", Format("include {}/*.conf\n", Parent(layout_.LoaderConf())));
    scratch_.Write("etc/ld.so.cache", LoaderCacheWith(library_));
    part_.mutable_artifact()->set_component("cudart");
    AddFile("include/cuda.h");
    AddFile("lib/libcudart.so.13").set_soname("libcudart.so.13");
    Link(tree_folder_ + "/lib64", "lib");
    Own(toolkit_, "toolkit", LinkEntry(tree_folder_));
    Own(layout_.DefaultToolkit(), "toolkit", LinkEntry(toolkit_));
    Own(layout_.LoaderConf(), "loader",
        FileEntry("# Written by gpuform. The first folder that has a soname wins it.\n" +
                  Parent(library_) + "\n"));
    SaveRecords();
  }

  static void Link(const std::string& path, const std::string& target) {
    unlink(path.c_str());
    ASSERT_EQ(symlink(target.c_str(), path.c_str()), 0);
  }

  // Scans the node's files, as a quick scan does.
  std::vector<DriftDetail> Explain() const {
    std::vector<DriftDetail> details;
    bool was_compared = false;
    const v1::Report report = CheckNode(layout_, {.reach = StatusOptions::Reach::kFiles},
                                        [&](auto& records, auto& plan, auto& status) {
                                          was_compared = true;
                                          details = ExplainDrifts(records, plan, status);
                                        });
    EXPECT_TRUE(was_compared) << report.DebugString();
    return details;
  }

  DriftDetail ExplainOnlyDrift() const {
    const std::vector<DriftDetail> details = Explain();
    EXPECT_EQ(details.size(), 1);
    return details.empty() ? DriftDetail() : details[0];
  }

  Scratch scratch_;
  const Layout layout_ = Layout::Below(scratch_.Path());
  const std::string toolkit_ = layout_.Toolkit("13.0");
  const std::string library_ = toolkit_ + "/lib64/libcudart.so.13";
  const std::string tree_folder_ = layout_.Trees() + "/cuda-13.0-1";

 private:
  v1::File& AddFile(const std::string& name) {
    const std::string path = tree_folder_ + "/" + name;
    Must(MakeFolders(Parent(path)));
    Must(WriteFileAtomically(path, name));
    v1::File& file = *part_.mutable_contents()->add_files();
    file.set_path(name);
    file.set_size(name.size());
    file.set_sha256(Sha256Of(name));
    return file;
  }

  void Own(const std::string& path, const std::string& resource, const stored::Entry& entry) {
    stored::Owned& owned = *node_.add_owned();
    owned.set_path(path);
    owned.set_resource(resource);
    *owned.mutable_entry() = entry;
    Must(MakeFolders(Parent(path)));
    if (entry.has_link()) return Link(path, entry.link());
    Must(WriteFileAtomically(path, entry.file().content()));
  }

  void SaveRecords() {
    stored::Generation generation;
    generation.set_number(1);
    v1::Stack& stack = *generation.mutable_stack();
    stack.set_name("test");
    stack.set_platform(kPlatform);
    stack.set_default_toolkit("13.0");
    v1::Toolkit& toolkit = *stack.add_toolkits();
    toolkit.set_version("13.0");
    toolkit.set_release("13.0.1");
    toolkit.set_source("nvidia");
    toolkit.set_ldconfig(true);
    stored::Tree tree;
    tree.set_folder(tree_folder_);
    *tree.add_parts() = part_;
    node_.set_generation(1);
    node_.set_changes(1);
    (*node_.mutable_trees())["13.0"] = tree_folder_;
    Store store = Must(Store::Open(layout_.Database()));
    Must(store.Put(generation));
    Must(store.Put(tree));
    Must(store.Put(node_));
  }

  stored::Node node_;
  stored::Tree::Part part_;
};

TEST_F(DriftExplainerTest, AnUntouchedNodeHasNoDrift) { EXPECT_EQ(Explain().size(), 0); }

TEST_F(DriftExplainerTest, AMissingToolkitFileIsNamedAndRepairable) {
  Must(RemoveTree(tree_folder_ + "/include/cuda.h"));
  const DriftDetail detail = ExplainOnlyDrift();
  EXPECT_EQ(detail.drift.id(), "drift.toolkit");
  EXPECT_EQ(detail.drift.subject(), "cuda-13.0");
  EXPECT_THAT(detail.drift.summary(), AllOf(HasSubstr(toolkit_), HasSubstr("include/cuda.h")));
  EXPECT_THAT(detail.drift.paths(), ElementsAre(tree_folder_ + "/include/cuda.h"));
  EXPECT_THAT(detail.touched_names, ElementsAre(toolkit_, "cuda.h"));
  EXPECT_GT(detail.drift.changed_at(), 0);
  EXPECT_TRUE(detail.drift.repairable());
  EXPECT_THAT(EditsOf(detail.drift), IsEmpty());
}

TEST_F(DriftExplainerTest, ARepointedDefaultComesWithTheEditsThatKeepIt) {
  Must(MakeFolders(layout_.Toolkit("12.9")));
  Link(layout_.DefaultToolkit(), layout_.Toolkit("12.9"));
  const v1::Drift drift = ExplainOnlyDrift().drift;
  EXPECT_EQ(drift.subject(), layout_.DefaultToolkit());
  EXPECT_EQ(drift.from(), toolkit_);
  EXPECT_EQ(drift.to(), layout_.Toolkit("12.9"));
  EXPECT_THAT(EditsOf(drift),
              ElementsAre(R"(ADD stack/toolkits {"version":"12.9","source":"existing"})",
                          R"(SET stack/default_toolkit "12.9")"));
}

TEST_F(DriftExplainerTest, ASummaryNamesNoTreeSinceEachHostNumbersItsOwn) {
  Must(Rename(toolkit_, toolkit_ + ".old"));
  Link(toolkit_, toolkit_ + ".old");
  const v1::Drift drift = ExplainOnlyDrift().drift;
  EXPECT_THAT(drift.summary(), AllOf(HasSubstr(toolkit_), Not(HasSubstr("cuda-13.0-1"))));
  EXPECT_EQ(drift.from(), tree_folder_);
}

TEST_F(DriftExplainerTest, ACacheThatOnlyFollowsARemovedConfFileIsNoSecondDrift) {
  Must(RemoveTree(layout_.LoaderConf()));
  scratch_.Write("etc/ld.so.cache", LoaderCacheWith("/usr/lib/libother.so.1"));
  const DriftDetail detail = ExplainOnlyDrift();
  EXPECT_EQ(detail.drift.id(), "drift.loader");
  EXPECT_EQ(detail.drift.subject(), layout_.LoaderConf());
  EXPECT_EQ(detail.drift.from(), Parent(library_));
  EXPECT_THAT(detail.touched_names, testing::Contains("libcudart.so.13"));
  EXPECT_TRUE(detail.drift.repairable());
}

TEST_F(DriftExplainerTest, AnotherCopyIsRepairableUnlessItsConfFileSortsFirst) {
  const std::string copy = scratch_.Write("other/libcudart.so.13", "");
  const std::string later = scratch_.Write("etc/ld.so.conf.d/zz.conf", Parent(copy) + "\n");
  scratch_.Write("etc/ld.so.cache", LoaderCacheWith(copy));
  v1::Drift drift = ExplainOnlyDrift().drift;
  EXPECT_EQ(drift.from(), library_);
  EXPECT_EQ(drift.to(), copy);
  EXPECT_TRUE(drift.repairable());
  EXPECT_THAT(EditsOf(drift), IsEmpty());

  const std::string first = Parent(later) + "/00-a.conf";
  Must(Rename(later, first));
  drift = ExplainOnlyDrift().drift;
  EXPECT_THAT(drift.paths(), ElementsAre(layout_.LoaderCache(), first));
  EXPECT_FALSE(drift.repairable());
  EXPECT_THAT(EditsOf(drift), ElementsAre(HasSubstr(R"(ADD accept {"id":"loader.shadowed")")));
}

v1::Drift ExplainEditedDropIn(const std::string& written, const std::string& current) {
  DriftDetail detail;
  detail.drift.set_subject("serve.service");
  ExplainDropIn({}, "/etc/systemd/system/serve.service.d/90-gpuform.conf", "[Service]\n" + written,
                "[Service]\n" + current, detail);
  return detail.drift;
}

TEST(DropInExplainer, ShowsOnlyWellKnownValuesAndSuggestsEachEdit) {
  const v1::Drift drift = ExplainEditedDropIn("Environment=NCCL_DEBUG=WARN MODEL=a SAME=1\n",
                                              "Environment=NCCL_DEBUG=INFO SAME=1 RATE=5%%\n");
  EXPECT_EQ(drift.from(), "MODEL=(hidden); NCCL_DEBUG=WARN");
  EXPECT_EQ(drift.to(), "NCCL_DEBUG=INFO; RATE=(hidden)");
  EXPECT_THAT(EditsOf(drift),
              ElementsAre("REMOVE stack/services/unit=serve.service/environment/MODEL ",
                          R"(SET stack/services/unit=serve.service/environment/NCCL_DEBUG "INFO")",
                          R"(SET stack/services/unit=serve.service/environment/RATE "5%")"));
}

TEST(DropInExplainer, LetsNoSecretOut) {
  const v1::Drift drift = ExplainEditedDropIn("", "Environment=HF_TOKEN=hunter2\n");
  EXPECT_THAT(drift.summary(), HasSubstr("HF_TOKEN"));
  EXPECT_THAT(drift.DebugString(), Not(HasSubstr("hunter2")));
}

TEST(DropInExplainer, SuggestsNothingIfAPlaybookCannotSayItAll) {
  const std::string written = "Environment=PATH=/bin\n";
  const std::string added = "Environment=MODEL=a\n";
  EXPECT_EQ(ExplainEditedDropIn(written, written + added).edits_size(), 1);
  for (const std::string& current :
       {added, written + added + "Nice=5\n", written + "Environment=MODEL=%h\n",
        written + added + "[Unit]\nAfter=a.service\n"})
    EXPECT_THAT(EditsOf(ExplainEditedDropIn(written, current)), IsEmpty()) << current;
}

}  // namespace drift_explainer_test
}  // namespace gpuform::agent
