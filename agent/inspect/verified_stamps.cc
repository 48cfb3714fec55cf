#include "agent/inspect/verified_stamps.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr std::string_view kStampsHeading = "gpuform-stamps 1\n";

std::string StampsPath(const std::string& folder) { return Format("{}/{}", folder, kStampsFile); }

std::string BytesOfMarks(const std::vector<uint64_t>& marks) {
  return std::string(kStampsHeading)
      .append(reinterpret_cast<const char*>(marks.data()), marks.size() * sizeof(uint64_t));
}

std::vector<uint64_t> ReadMarks(const std::string& folder) {
  const std::string bytes = ReadFile(StampsPath(folder)).value_or("");
  if (!bytes.starts_with(kStampsHeading)) return {};
  const std::string_view packed = Slice(bytes, kStampsHeading.size());
  std::vector<uint64_t> marks(packed.size() / sizeof(uint64_t));
  for (size_t i = 0; i < marks.size(); ++i) marks[i] = ElementAt<uint64_t>(packed, i);
  return marks;
}

}  // namespace

uint64_t MarkOf(uint64_t stamp, std::string_view found) {
  uint64_t mark = stamp;
  for (const char byte : found) {
    mark = (mark ^ static_cast<unsigned char>(byte)) * 0x9e3779b97f4a7c15;
    mark ^= mark >> 29;
  }
  return mark;
}

void SaveMarks(const std::string& folder, const std::vector<uint64_t>& marks) {
  const std::string bytes = BytesOfMarks(marks);
  if (ReadFile(StampsPath(folder)).value_or("") == bytes) return;
  // Any part of the file is as true as the whole, so it needs neither a rename nor a sync.
  const auto file =
      OpenFile(StampsPath(folder), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK, 0644);
  if (file.ok()) WriteAll(file->get(), bytes, kStampsFile).IgnoreError();
}

bool IsFirstMark(const std::string& folder, uint64_t mark) {
  const std::string wanted = BytesOfMarks({mark});
  std::string start(wanted.size(), '\0');
  const auto file = OpenRegularFile(StampsPath(folder));
  return file.ok() && read(file->get(), start.data(), start.size()) > 0 && start == wanted;
}

VerifiedStamps::VerifiedStamps(const std::string& folder) : folder_(folder) {
  for (const std::string& name : ListFolder(Parent(folder)).value_or(Strings())) {
    for (const uint64_t mark : ReadMarks(Parent(folder) + "/" + name)) marks_.insert(mark);
  }
}

void VerifiedStamps::Save(std::vector<uint64_t> marks) const {
  std::ranges::copy_if(ReadMarks(folder_), std::back_inserter(marks),
                       [&](uint64_t mark) { return !Has(mark); });
  SaveMarks(folder_, marks);
}

bool VerifiedStamps::Has(uint64_t mark) const { return marks_.contains(mark); }

}  // namespace gpuform::agent
