#include "common/compat_note.h"

#include <elf.h>

#include "tests/support.h"

namespace gpuform {
namespace {

std::string NoteSection(const std::string& json, const std::string& owner = "NVIDIA Corporation") {
  const Elf64_Nhdr header = {static_cast<uint32_t>(owner.size() + 1),
                             static_cast<uint32_t>(json.size() + 1), 0};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + owner +
         std::string(4 - owner.size() % 4, '\0') + json + '\0';
}

constexpr char kGoodNote[] =
    R"({"format":1,"CUDA version":"13.1","driver":[535,570],"device":[1,2,14]})";

TEST(CompatNote, ItGivesTheBranchesAndTheBrands) {
  const v1::CompatNote note = ParseCompatNote(NoteSection(kGoodNote)).value_or(v1::CompatNote());
  EXPECT_EQ(note.cuda(), "13.1");
  EXPECT_THAT(note.branches(), ElementsAre(535, 570));
  EXPECT_THAT(note.brands(), ElementsAre(1, 2, 14));
}

TEST(CompatNote, WhatIsNotUnderstoodPromisesNothing) {
  for (const char* json :
       {"", "[]", R"({"format":2,"driver":[570],"device":[2]})", R"({"format":1,"driver":[570]})",
        R"({"format":1,"driver":["570"],"device":[2]})",
        R"({"format":1,"driver":[4294967866],"device":[2]})"}) {
    EXPECT_FALSE(ParseCompatNote(NoteSection(json)).has_value()) << json;
  }
  EXPECT_FALSE(ParseCompatNote(NoteSection(kGoodNote, "GNU")).has_value());
  const std::string whole = NoteSection(kGoodNote);
  for (size_t size = 0; size + 1 < whole.size(); ++size)
    EXPECT_FALSE(ParseCompatNote(whole.substr(0, size)).has_value()) << size;
}

}  // namespace
}  // namespace gpuform
