#include "common/abi.h"

#include "common/cuda_releases.h"
#include "tests/support.h"

namespace gpuform {
namespace {

// What the detective says of a file that calls `wanted`, given a library that defines `offered`.
std::string Verdict(const std::string& wanted, const std::string& call,
                    const std::string& offered) {
  const Scratch scratch;
  const auto build = [&](const std::string& name, const std::string& source) {
    Must(Tool({"g++", "-shared", "-fPIC", "-w", scratch.Write("a.cc", source), "-o",
               scratch.Path(name)}));
    return Must(ElfFile::Open(scratch.Path(name)));
  };
  const ElfFile user =
      build("user.so", Format("{}\nvoid* use() {{ return (void*)&{}; }}", wanted, call));
  const ElfFile library = build("library.so", offered);
  for (const ElfSymbol& symbol : user.Imports()) {
    if (symbol.weak) continue;
    if (library.Defines(symbol)) return "fits";
    const auto relative = FindSimilarSymbol(symbol, {&library});
    return relative ? relative->difference + " | " + relative->has : "gone";
  }
  return "no import";
}

TEST(Abi, NamesTheParameterThatDiffersInTheNearestOverload) {
  EXPECT_EQ(
      Verdict(
          "namespace c10 { void check(int, void (*)(int, int), int); }", "c10::check",
          "namespace c10 { void check(char) {} void check(int, void (*)(int, int), unsigned) {} }"),
      "Parameter 3 differs (int against unsigned int) | c10::check(int, void (*)(int, int), "
      "unsigned int)");
}

TEST(Abi, SeesAnAddedParameter) {
  EXPECT_THAT(Verdict("void run(int);", "run", "void run(int, bool) {}"),
              HasSubstr("takes 2 parameters, not 1"));
}

TEST(Abi, SeesTheStringAbiInParametersAndInResults) {
  const std::string old = "#define _GLIBCXX_USE_CXX11_ABI 0\n#include <string>\n";
  EXPECT_THAT(Verdict(old + "void fail(const std::string&);", "fail",
                      "#include <string>\nvoid fail(const std::string&) {}"),
              HasSubstr("built with _GLIBCXX_USE_CXX11_ABI=0, and the library with 1"));
  EXPECT_THAT(Verdict("#include <string>\nstd::string name();", "name",
                      old + "std::string name() { return {}; }"),
              HasSubstr("built with _GLIBCXX_USE_CXX11_ABI=1, and the library with 0"));
}

TEST(Abi, SeesARevisionOfACFunction) {
  EXPECT_THAT(Verdict("extern \"C\" void link_12_4();", "link_12_4",
                      "extern \"C\" { void link_12_0() {} void link_12_3() {} void linker() {} }"),
              HasSubstr("revision of it | link_12_3"));
}

TEST(Abi, InventsNoRelative) {
  EXPECT_EQ(Verdict("namespace a { void run(int); }", "a::run",
                    "namespace b { void run(int) {} } void runner(int) {}"),
            "gone");
  EXPECT_EQ(Verdict("void run(int);", "run", "void run(int) {}"), "fits");
}

TEST(Abi, FindsTheOuterScope) {
  EXPECT_EQ(OuterScope("_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib"), "c10");
  EXPECT_EQ(OuterScope("_ZNK2at6Tensor4sizeEl"), "at");
  EXPECT_EQ(OuterScope("_ZTVN5torch4NodeE"), "torch");
  EXPECT_EQ(OuterScope("_Z3runi"), "");
  EXPECT_EQ(OuterScope("cuInit"), "");
}

TEST(CudaReleases, ReadsACapabilityAsPeopleWriteIt) {
  for (const char* text : {"12.0", "12", "120", "sm_120", "SM_120f", " 12.0a "})
    EXPECT_EQ(ParseCapability(text), 120U) << text;
  for (const char* text : {"", "blackwell", "12.10", "1.0", "12.0.1", "1200"})
    EXPECT_EQ(ParseCapability(text), std::nullopt) << text;
}

}  // namespace
}  // namespace gpuform
