// The loader's model against the real loader.
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <set>

#include "agent/host/file_system.h"
#include "agent/inspect/process_image.h"
#include "common/process.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Takes steps such as "g0libA.so": g or l for RTLD_GLOBAL or not, then 0 to open it itself or 1 to
// have the last opened library do so. It prints what is loaded after each, and stops at a failure.
constexpr char kOpener[] = R"(
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info* file, size_t size, void* unused) { return puts(file->dlpi_name) < 0; }
int main(int count, char** steps) {
  void* last = 0;
  for (int i = 1; i < count; ++i) {
    void* (*open)(const char*, int) = steps[i][1] == '1' ? dlsym(last, "open_late") : dlopen;
    last = open(steps[i] + 2, RTLD_NOW | (steps[i][0] == 'g' ? RTLD_GLOBAL : 0));
    if (!last) return puts(dlerror()), 1;
    dl_iterate_phdr(show, 0);
    puts("loaded"), fflush(stdout);
  }
})";

// Scratch::Write syncs each file, which thousands of them cannot afford.
std::string Put(const Scratch& folder, const std::string& name, const std::string& content) {
  EXPECT_EQ(Said(MakeFolders(Parent(folder.Path(name)))), "ok");
  unlink(folder.Path(name).c_str());
  std::ofstream(folder.Path(name)) << content;
  return folder.Path(name);
}

constexpr std::string_view kLetters = "ABCD";

// Builds random trees of libraries, from parts that are compiled once.
class Graphs {
 public:
  Graphs() {
    // The real loader, but with its cache and its list of preloads in the working directory.
    const std::string real = Must(ElfFile::Open("/proc/self/exe")).interpreter();
    std::string loader = Must(ReadFile(real));
    for (const std::string_view file : {"/etc/ld.so.cache", "/etc/ld.so.preload"}) {
      for (size_t at = 0; (at = loader.find(file, at)) != std::string::npos;)
        loader.replace(at, 5, "etc//");
    }
    chmod(Put(parts_, "ld.so", loader).c_str(), 0755);
    Compile("late.o",
            "void* dlopen(); void* open_late(char* name, int how) { return dlopen(name, how); }");
    for (const char letter : kLetters) {
      for (const std::string& symbol : {Format("{}1", letter), Format("{}2", letter)}) {
        Compile(Format("has{}.o", symbol), Format("int {}() {{ return 0; }}", symbol));
        Compile(Format("calls{}.o", symbol),
                Format("int {0}(); static int f() {{ return {0}(); }}", symbol));
        Compile(Format("weak{}.o", symbol),
                Format("int {0}() __attribute__((weak)); static void* p = {0};", symbol));
      }
      for (const int versions : {0, 2})
        Link(parts_.Path(Format("{}{}.so", letter, versions)), letter, 2, versions, {});
    }
    for (const auto& [name, flag] : {std::pair("plain", "-O0"),
                                     {"rpath", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/d2"},
                                     {"runpath", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/d2"}}) {
      Must(Tool({"cc", Put(parts_, "opener.c", kOpener), "-o", parts_.Path(name), flag,
                 "-Wl,-dynamic-linker," + parts_.Path("ld.so")}));
    }
  }

  // Fills `tree`, and returns the command and the loader's settings.
  std::pair<Strings, LoaderModel::Settings> Grow(const Scratch& tree, unsigned seed) {
    random_.seed(seed);
    tree_ = tree.Path();
    Put(tree, "program", Must(ReadFile(parts_.Path(Pick({"plain", "plain", "rpath", "runpath"})))));
    chmod(tree.Path("program").c_str(), 0755);
    for (const char letter : kLetters) {
      for (const char* folder : {"d0", "d1", "d2", "d3"}) {
        if (Chance(55)) Place(tree, folder, letter);
        if (Chance(8))
          Place(tree,
                Format("{}/{}", folder,
                       Pick({"glibc-hwcaps/x86-64-v2", "glibc-hwcaps/x86-64-v3",
                             "glibc-hwcaps/future", "tls", "x86_64"})),
                letter);
      }
    }
    Put(tree, "etc/ld.so.conf", Join(Split(Folders(false), ":"), "\n") + "\n");
    if (Chance(10)) Put(tree, "etc/ld.so.preload", tree.Path("d3/libD.so") + "\n");
    // With the tree as its root it leaves this machine's files alone. The link keeps the paths
    // whole.
    EXPECT_EQ(Said(MakeLinkInside(tree_, tree_.substr(1), "/")), "ok");
    if (Chance(70)) Must(Tool({"ldconfig", "-X", "-r", tree_}));
    // The cache is now out of date.
    if (Chance(15)) unlink(tree.Path(Format("d{}/lib{}.so", random_() % 4, Letter())).c_str());
    if (Chance(15)) Place(tree, "d1", Letter());

    Strings command = {tree.Path("program")};
    for (size_t step = 0, steps = 1 + random_() % 3; step < steps; ++step) {
      const std::string folder = Chance(60) ? "" : tree.Path(Format("d{}/", random_() % 4));
      command.push_back(Format("{}{}{}lib{}.so", Chance(40) ? 'g' : 'l',
                               step > 0 && Chance(50) ? 1 : 0, folder, Letter()));
    }
    return {command,
            {Chance(65) ? Folders(false) : "",
             Chance(10) ? Pick({"libD.so", tree.Path("d0/libD.so")}) : "", tree_,
             tree.Path("etc/ld.so.cache"), tree.Path("etc/ld.so.preload")}};
  }

 private:
  bool Chance(unsigned percent) { return random_() % 100 < percent; }
  std::string Pick(const Strings& choices) { return choices[random_() % choices.size()]; }
  char Letter() { return kLetters[random_() % kLetters.size()]; }

  std::string Folders(bool in_tag) {
    Strings folders(1 + random_() % 3);
    for (std::string& folder : folders) {
      folder = Format("{}/d{}", in_tag && Chance(60) ? Pick({"$ORIGIN/..", "${ORIGIN}/.."}) : tree_,
                      random_() % 4);
      if (in_tag && Chance(15)) folder = "$ORIGIN";
    }
    return Join(folders, ":");
  }

  void Compile(const std::string& object, const std::string& source) {
    Must(Tool(
        {"cc", "-c", "-w", "-fPIC", Put(parts_, "part.c", source), "-o", parts_.Path(object)}));
  }

  // It has the first `symbols` of its two, in `versions` versions.
  void Link(const std::string& path, char letter, int symbols, int versions, Strings more) {
    more.insert(more.end(),
                {"-shared", "-o", path, parts_.Path("late.o"), Format("-soname=lib{}.so", letter)});
    for (int i = 1; i <= symbols; ++i) more.push_back(parts_.Path(Format("has{}{}.o", letter, i)));
    const std::string script = versions == 1 ? Format("V1 {{ {}*; }};", letter)
                                             : Format("V1 {{ {0}1*; }}; V2 {{ {0}2*; }};", letter);
    if (versions > 0) more.push_back("--version-script=" + Put(parts_, "versions", script));
    more.insert(more.begin(), "ld");
    Must(Tool(more));
  }

  void Place(const Scratch& tree, const std::string& folder, char letter) {
    const std::string path =
        Put(tree, Format("{}/lib{}.so", folder, letter),
            "not a library, though long enough to have an ELF file's whole header");
    if (Chance(2)) return;
    unlink(path.c_str());
    if (Chance(8) && folder != "d0") {
      EXPECT_EQ(symlink(tree.Path(Format("d0/lib{}.so", letter)).c_str(), path.c_str()), 0);
      return;
    }
    Strings more = {"--hash-style=" + Pick({"gnu", "gnu", "sysv"})};
    for (const char other : kLetters) {
      const bool links = other != letter && Chance(other > letter ? 45 : 6);
      if (links) more.push_back(parts_.Path(Format("{}{}.so", other, Pick({"0", "2"}))));
      if (other != letter && Chance(links ? 70 : 6))
        more.push_back(parts_.Path(
            Format("{}{}{}.o", Pick({"calls", "calls", "weak"}), other, Pick({"1", "2"}))));
    }
    if (Chance(65))
      more.insert(more.end(),
                  {Pick({"--enable-new-dtags", "--disable-new-dtags"}), "-rpath", Folders(true)});
    Link(path, letter, Chance(85) ? 2 : 1, Chance(70) ? 2 : static_cast<int>(random_() % 2), more);
  }

  Scratch parts_;
  std::string tree_;
  std::mt19937 random_;
};

std::string Tidy(const std::string& path) {
  return RealPath(Parent(path)).value_or("") + "/" + BaseName(path);
}

// The libraries below `root` that the real loader had after each load that succeeded.
Strings LoadsSeenIn(const std::string& output, const std::string& root) {
  Strings seen;
  for (const std::string& line : Split(output, "\n")) {
    if (line == "loaded") seen.push_back(line);
    if (line.starts_with(root) && line.ends_with(".so")) seen.push_back(Tidy(line));
  }
  // What follows the last success is the error's text.
  while (!seen.empty() && seen.back() != "loaded") seen.pop_back();
  return seen;
}

TEST(LoaderModel, AgreesWithTheRealLoaderOnRandomGraphs) {
  Graphs graphs;
  std::map<Route, int> routes;
  std::map<LoadFault::Kind, int> faults;
  const uint64_t seeds = ParseNumber(Environment("GPUFORM_LOADER_SEEDS")).value_or(300);
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const Scratch tree;
    const auto [command, settings] = graphs.Grow(tree, seed);
    Strings arguments = {"/usr/bin/env", "-C", tree.Path(),
                         "LD_LIBRARY_PATH=" + settings.library_path,
                         "LD_PRELOAD=" + settings.preload};
    arguments.insert(arguments.end(), command.begin(), command.end());
    const ProcessResult real = Must(gpuform::Run({.arguments = arguments}));
    const Strings seen = LoadsSeenIn(real.output, tree.Path());

    LoaderModel model(settings);
    ProcessImage image(model);
    Load load = image.Start(command[0]);
    Strings predicted;
    for (size_t step = 1; step < command.size() && load.faults.empty(); ++step) {
      load = image.Open(command[step].substr(2), command[step][0] == 'g',
                        command[step][1] == '1' ? load.closure[0] : 0);
      if (!load.faults.empty()) break;
      for (const LoadedFile& file : image.files()) {
        if (!file.path.starts_with(tree.Path()) || !file.path.ends_with(".so")) continue;
        predicted.push_back(Tidy(file.path));
        ++routes[file.route];
      }
      predicted.emplace_back("loaded");
    }
    if (!load.faults.empty()) ++faults[load.faults[0].kind];
    EXPECT_EQ(predicted, seen) << "seed " << seed << ": " << Join(arguments, " ") << "\n"
                               << real.output << real.errors;
  }
  // Every rule but the system's folders, and every kind of fault, had its turn.
  EXPECT_EQ(routes.size(), 6U);
  EXPECT_EQ(faults.size(), 4U);
}

// What `ldd -r` says of a file, or what the model does, as a set of lines.
using Account = std::set<std::string>;

Account AskTheLoader(const std::string& loader, const std::string& file) {
  const ProcessResult real = Must(
      gpuform::Run({.arguments = {loader, file},
                    .environment = {"LD_TRACE_LOADED_OBJECTS=1", "LD_WARN=1", "LD_BIND_NOW=1"}}));
  if (real.exit_status != 0) return {"refused"};
  Account account;
  for (const std::string& line : Split(real.output + real.errors, "\n")) {
    const Strings words = Split(line, " \t,`'");
    if (line.ends_with("=> not found")) {
      account.insert("missing " + words[0]);
    } else if (line.starts_with("undefined symbol:")) {
      // It goes on after a missing version, and names each of that version's symbols.
      if (!StrContains(line, ", version ") || !account.contains("version " + words[4]))
        account.insert("symbol " + words[2]);
    } else if (StrContains(line, " not found (required by") && !StrContains(line, "weak version")) {
      account.insert("version " + words[3]);
    } else if (const size_t start = line.find('/');
               line.starts_with('\t') && start != std::string::npos) {
      account.insert(RealPath(line.substr(start, line.rfind(" (") - start)).value_or(line));
    }
  }
  return account;
}

Account AskTheModel(LoaderModel& model, const std::string& file) {
  ProcessImage image(model);
  image.Start("");
  Account account;
  for (const LoadFault& fault : image.Open(file).faults) {
    if (fault.kind == LoadFault::Kind::kDamaged) return {"refused"};
    if (fault.kind == LoadFault::Kind::kNotFound) account.insert("missing " + fault.library);
    if (fault.kind == LoadFault::Kind::kVersion)
      account.insert(Format("version {}", fault.symbol.version));
    if (fault.kind == LoadFault::Kind::kSymbol)
      account.insert(Format("symbol {}", fault.symbol.name));
  }
  for (size_t i = 2; i < image.files().size(); ++i) account.insert(image.files()[i].binary->real);
  return account;
}

// The heavy tests run it on the whole machine, and on real environments.
TEST(LoaderModel, AgreesWithTheRealLoaderOnThisMachinesLibraries) {
  const std::string loader = Must(ElfFile::Open("/proc/self/exe")).interpreter();
  const std::string given = Environment("GPUFORM_LOADER_FOLDERS");
  size_t compared = 0;
  std::set<uint64_t> inodes;
  for (const std::string& folder :
       Split(given.empty() ? Format("/usr/lib/{}", kMultiarch) : given, ":")) {
    const DiskSpace disk = Must(DiskSpaceAt(folder));
    const Status walked = Walk(folder, [&](const std::string& name, const struct stat& info) {
      const std::string file = (folder == "/" ? "" : folder) + "/" + name;
      if (!S_ISREG(info.st_mode) || !StrContains(BaseName(name), ".so") ||
          !inodes.insert(info.st_ino).second)
        return info.st_dev == disk.device;
      const auto elf = ElfFile::Open(file);
      // A loader cannot load another, nor the C library of another release.
      if (!elf.ok() || !elf->is_native() || elf->is_program() || elf->needed().empty() ||
          elf->soname() == "libc.so.6")
        return true;
      LoaderModel model({});
      Account real = AskTheLoader(loader, file);
      Account predicted = AskTheModel(model, file);
      for (Account* account : {&real, &predicted})
        std::erase_if(*account, [](auto& line) { return BaseName(line).starts_with("ld-"); });
      EXPECT_EQ(predicted, real) << file;
      ++compared;
      return true;
    });
    EXPECT_EQ(Said(walked), "ok");
  }
  std::cout << "compared " << compared << " shared objects\n";
  EXPECT_GT(compared, 100U);
}

TEST(ElfFile, SurvivesDamageAnywhere) {
  const Scratch scratch;
  Must(Tool({"cc", "-shared", "-s", "-fPIC", "-Wl,-z,noseparate-code,--hash-style=both",
             scratch.Write("a.c", "int puts(const char*); int f() { return puts(\"\"); }"), "-o",
             scratch.Path("a.so")}));
  const std::string whole = Must(ReadFile(scratch.Path("a.so")));
  std::mt19937 random(1);
  std::map<bool, int> opened;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = round % 10 == 0 ? whole.substr(0, 1 + random() % whole.size()) : whole;
    for (int i = 0; i < 12; ++i)
      bytes[random() % bytes.size()] = static_cast<char>(i % 2 == 0 ? 0xff : random());
    std::ofstream(scratch.Path("b.so")) << bytes;
    const auto elf = ElfFile::Open(scratch.Path("b.so"));
    ++opened[elf.ok()];
    if (!elf.ok()) continue;
    for (const ElfSymbol& symbol : elf->Imports()) elf->Defines(symbol);
    elf->ForEachExport([&](const ElfSymbol& symbol) { elf->Defines(symbol); });
    EXPECT_LE(elf->Section(".text").size(), bytes.size());
  }
  EXPECT_EQ(opened.size(), 2U);
}

}  // namespace
}  // namespace gpuform::agent
