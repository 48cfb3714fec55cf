#include "agent/inspect/bytecode.h"

#include "agent/host/sandbox.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Linux limits the size of a program's arguments.
constexpr size_t kFilesAtOnce = 4000;

// Prints the positions in its arguments of the first few broken files. It skips a file with another
// interpreter's header, since Python would compile that one again.
constexpr char kCheckScript[] = R"(
import _frozen_importlib_external as importer, marshal, sys
broken = []
for position, name in enumerate(sys.argv[2:]):
    try:
        with open(sys.argv[1] + "/" + name, "rb") as file:
            data = file.read()
        if len(data) >= 16 and data[:4] == importer.MAGIC_NUMBER:
            marshal.loads(data[16:]).co_code
    except OSError:
        pass
    except Exception:
        broken.append(position)
print("broken:", *broken[:20])
)";

}  // namespace

Strings FindBrokenBytecode(const std::string& root, const Strings& paths) {
  Strings broken;
  for (size_t first = 0; first < paths.size(); first += kFilesAtOnce) {
    const size_t count = std::min(kFilesAtOnce, paths.size() - first);
    probe::Request request;
    request.mutable_sandbox()->add_paths(root);
    probe::Program& program = *request.mutable_program();
    for (const std::string& word : Strings{root + "/bin/python", "-ISBc", kCheckScript, root})
      program.add_arguments(word);
    for (size_t i = 0; i < count; ++i) program.add_arguments(paths[first + i]);
    // If the interpreter itself does not run, the check of the imports says so.
    const probe::Result result = RunInSandbox(request);
    if (result.result() != v1::Check::PASS) continue;
    for (const std::string& word : Split(result.evidence(), " \n")) {
      if (const auto position = ParseNumber(word); position && *position < count)
        broken.push_back(paths[first + *position]);
    }
  }
  return broken;
}

}  // namespace gpuform::agent
