// Gives random access to the members of an image's archive.
#pragma once

#include <map>
#include <string>

#include "controller/progress/progress.h"
#include "controller/sources/tar_reader.h"

namespace gpuform::controller {

class ImageArchive {
 public:
  // A member's bytes, somewhere in a file.
  struct Extent {
    std::string file;
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  // `path` is a tar archive, a pipe that gives one, or an unpacked one. A plain archive is read
  // where it is; the members of any other are first copied into the folder `scratch`.
  static StatusOr<ImageArchive> Open(const std::string& path, const std::string& scratch,
                                     Progress::Task& task);

  // Finds a member, following links between members.
  std::optional<Extent> Find(const std::string& name) const;
  // 0 if there is no such member.
  uint64_t SizeOf(const std::string& name) const { return Find(name).value_or(Extent()).size; }
  // Gives the member's bytes piece by piece. DataLoss if there is no such member.
  StatusOr<TarReader::Input> Read(const std::string& name) const;

 private:
  Status Index(const std::string& path, const std::string& scratch, Progress::Task& task);

  std::string folder_;
  std::map<std::string, Extent> files_;
  std::map<std::string, std::string> links_;
};

}  // namespace gpuform::controller
