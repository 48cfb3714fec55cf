#include "tests/support.h"

#include <archive.h>
#include <archive_entry.h>

#include "common/process.h"

namespace gpuform {

std::string Scratch::Path(const std::string& name) const {
  return name.empty() ? folder_.path() : folder_.path() + "/" + name;
}

std::string Scratch::Write(const std::string& name, const std::string& content) const {
  EXPECT_EQ(Said(MakeFolders(Parent(Path(name)))), "ok");
  EXPECT_EQ(Said(WriteFileAtomically(Path(name), content)), "ok");
  return Path(name);
}

std::string Scratch::Archive(const std::string& name, const std::vector<Member>& members) const {
  const std::unique_ptr<archive, int (*)(archive*)> out(archive_write_new(), archive_write_free);
  archive_write_set_format_filter_by_ext(out.get(), name.ends_with(".whl") ? ".zip" : ".tar.xz");
  EXPECT_EQ(archive_write_open_filename(out.get(), Write(name, "").c_str()), ARCHIVE_OK);
  for (const Member& member : members) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    archive_entry_set_pathname(entry.get(), member.name.c_str());
    archive_entry_set_mode(entry.get(), member.link.empty() ? member.mode : 0120777);
    archive_entry_set_size(entry.get(), static_cast<int64_t>(member.content.size()));
    if (!member.link.empty()) archive_entry_set_symlink(entry.get(), member.link.c_str());
    if (!member.hard_link.empty())
      archive_entry_set_hardlink(entry.get(), member.hard_link.c_str());
    EXPECT_EQ(archive_write_header(out.get(), entry.get()), ARCHIVE_OK);
    archive_write_data(out.get(), member.content.data(), member.content.size());
  }
  return Path(name);
}

StatusOr<std::string> Tool(Strings arguments) {
  ASSIGN_OR_RETURN(arguments[0], FindProgram(arguments[0]));
  return RunOrFail({.arguments = arguments, .environment = CleanEnvironment()});
}

std::string SamplePath(const std::string& name) {
  const std::string folder = Environment("GPUFORM_TEST_DATA");
  return folder.empty() ? "" : RealPath(folder + "/" + name).value_or("");
}

}  // namespace gpuform
