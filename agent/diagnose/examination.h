// The diagnosis of one subject's libraries and Python environment. It needs their symbols and
// file lists, which are too large to pass around, so it runs in the child that reads them.
#pragma once

#include <set>

#include "agent/diagnose/finding_set.h"
#include "agent/inspect/library_copies.h"
#include "agent/inspect/package_sources.h"
#include "agent/inspect/process_image.h"
#include "agent/inspect/settings.h"

namespace gpuform::agent {

facts::Answer ExamineSubject(const facts::Job& job);
// Its environment's packages, and what was changed there by hand.
StatusOr<facts::Answer> ListInventory(const facts::Job& job);

// What a distribution's binaries say of it.
struct InstalledBuild {
  // "12.8", "13" or "12, 13".
  std::string Text() const;

  // "common_ops.abi3.so needs libcudart.so.12".
  std::string evidence;
  std::set<uint32_t> majors;
  // As its label has it, where the two agree.
  std::string exact;
  bool links_torch = false;
};

struct Examination {
  Examination(const facts::Job& asked, PythonEnvironment environment);

  // Its distribution with the version, else the file's name.
  std::string Owner(const std::string& path) const;
  std::string Variable(const char* name) const { return ValueOf(subject.environment(), name); }
  bool HasGpu() const { return machine.gpus().gpus_size() + machine.pci_gpus_size() > 0; }

  const facts::Job& job;
  const facts::Subject& subject;
  const facts::Machine& machine;
  // Empty for a subject that has none.
  const PythonEnvironment python;
  LoaderModel model;
  LibraryCopies copies;
  PackageSources sources;
  std::map<const Distribution*, InstalledBuild> builds;
  // A line for each file that has other content than its RECORD says.
  Strings edits;
  FindingSet notes;
  facts::Workload workload;
};

// One file, loaded in the state in which the subject would load it.
struct Attempt {
  enum class Role {
    // The program, torch, or a file that the user named.
    kRequired,
    kExtension,
    // A library that nothing links, so that at most some code opens it on demand.
    kPlugIn,
  };
  const LoadedFile& File(int index) const { return image.files()[index]; }

  std::string root;
  Role role = Role::kRequired;
  ProcessImage image;
  Load load;
  bool links_torch = false;
};

bool IsTorchLibrary(const std::string& soname);

// Each family of faults, in the order in which they run.
void FindPythonFaults(Examination& exam);
void FindRecordFaults(Examination& exam);
void FindLoadFaults(Examination& exam);
void FindGpuCodeFaults(Examination& exam);
void FindCompilers(Examination& exam);

// FindLoadFaults hands what it meets to these.
void ExplainMissingLibraries(Examination& exam, const std::vector<Attempt>& attempts);
void ExplainMissingSymbols(Examination& exam, const std::vector<Attempt>& attempts);
// For the files from index `first` on.
void FindWrongCopies(Examination& exam, const ProcessImage& image, size_t first);
void FindWrongDriver(Examination& exam, const ProcessImage& image);
// "LD_LIBRARY_PATH (/etc/default/server:3) has /opt/old/lib".
std::string WhyPicked(const Examination& exam, const LoadedFile& file);
std::string HowToUnpick(const Examination& exam, const LoadedFile& file, const std::string& better);

// Whether a file has the hash that its distribution's RECORD gives. Unset if that does not say.
std::optional<bool> MatchesRecord(const Distribution& owner, const std::string& path);

}  // namespace gpuform::agent
