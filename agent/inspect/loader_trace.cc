#include "agent/inspect/loader_trace.h"

#include "common/elf.h"

namespace gpuform::agent {
namespace {

// The text after `start` up to the loader's " [0]", which names a namespace. Empty if the line does
// not have `start`.
std::string FieldAfter(std::string_view line, std::string_view start) {
  const size_t at = line.find(start);
  if (at == std::string_view::npos) return "";
  line.remove_prefix(at + start.size());
  return std::string(line.substr(0, line.find(" [")));
}

// The loader prints no verdict on a dlopen. It has succeeded once a constructor is called, and has
// failed if its files are unmapped again, or if there was no file to map.
class TraceParser {
 public:
  void ReadLine(std::string_view line) {
    if (const std::string caller = FieldAfter(line, "dynamically loaded by "); !caller.empty()) {
      EndOpen();
      facts::Trial::Open& open = trace_.opens.emplace_back();
      open.set_name(FieldAfter(line, "file="));
      open.set_caller(caller);
      is_opening_ = true;
      candidate_ = StrContains(open.name(), "/") ? open.name() : "";
      if (!candidate_.empty()) trace_.searched.push_back(candidate_);
    } else if (const std::string path = FieldAfter(line, "trying file="); !path.empty()) {
      trace_.searched.push_back(candidate_ = path);
    } else if (const std::string file = FieldAfter(line, "calling init: "); !file.empty()) {
      trace_.loaded.push_back(file);
      EndOpen();
    } else if (line.ends_with("destroying link map")) {
      is_opening_ = false;
    }
  }

  LoaderTrace Finish() && {
    EndOpen();
    return std::move(trace_);
  }

 private:
  void EndOpen() {
    if (std::exchange(is_opening_, false))
      trace_.opens.back().set_succeeded(ElfFile::Open(candidate_).ok());
  }

  LoaderTrace trace_;
  bool is_opening_ = false;
  // The last path that the open call has tried.
  std::string candidate_;
};

}  // namespace

LoaderTrace ParseLoaderTrace(std::string_view text) {
  TraceParser parser;
  for (const std::string& line : Split(text, "\n")) parser.ReadLine(line);
  return std::move(parser).Finish();
}

}  // namespace gpuform::agent
