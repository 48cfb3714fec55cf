// Diagnoses the libraries and the Python environment of one subject: a service, a process, or what
// the caller named. That takes symbol tables and file lists, which are too large to pass between
// processes. So unlike faults.h, this code reads files, and runs in the doctor's sandboxed child.
#pragma once

#include <set>

#include "agent/diagnose/finding_set.h"
#include "agent/inspect/library_copies.h"
#include "agent/inspect/package_sources.h"
#include "agent/inspect/process_image.h"
#include "agent/inspect/settings.h"

namespace gpuform::agent {

// Returns the subject's findings, and its workload: what it needs of the rest of the host. A file
// that cannot be read gives an unknown check.
facts::Answer FindSubjectFaults(const facts::Job& job);
// Lists the packages of the subject's environment, and what was changed there by hand. Fails if the
// path is no Python environment.
StatusOr<facts::Answer> ListInventory(const facts::Job& job);

// The CUDA that a package is built for, as its binaries show it.
struct InstalledBuild {
  // "12.8", "13" or "12, 13".
  std::string Text() const;

  // Why that is believed, as in "common_ops.abi3.so needs libcudart.so.12".
  std::string evidence;
  std::set<uint32_t> majors;
  // The X.Y in the package's version or version.py, if the binaries agree with it.
  std::string exact;
  bool links_torch = false;
};

// What the steps of one subject's diagnosis share. Use it from one thread; `job` must outlive it.
struct SubjectContext {
  SubjectContext(const facts::Job& given_job, PythonEnvironment environment);

  // The name and version of the package that installed `path`, else the file's name.
  std::string Owner(const std::string& path) const;
  std::string Variable(const char* name) const { return ValueOf(subject.environment(), name); }
  bool HasGpu() const { return machine.gpus().gpus_size() + machine.pci_gpus_size() > 0; }

  const facts::Job& job;
  const facts::Subject& subject;
  const facts::Machine& machine;
  // Empty for a subject that runs no Python.
  const PythonEnvironment python;
  LoaderModel model;
  LibraryCopies copies;
  PackageSources sources;
  // Filled by FindPythonFaults.
  std::map<const Distribution*, InstalledBuild> builds;
  // A line for each file whose content differs from its RECORD. Filled by FindRecordFaults.
  Strings edits;
  FindingSet findings;
  facts::Workload workload;
};

// One file, loaded by the loader's model in the state in which the subject would load it.
struct LoadAttempt {
  enum class Role {
    // The program, torch, or a file that the user named.
    kRequired,
    // A Python extension module.
    kExtension,
    // A library that nothing links, so that at most some code opens it on demand.
    kPlugIn,
  };
  const LoadedFile& File(int index) const { return image.files()[index]; }

  // The file that was opened.
  std::string root;
  Role role = Role::kRequired;
  // The process afterwards.
  ProcessImage image;
  Load load;
  bool links_torch = false;
};

bool IsTorchLibrary(const std::string& soname);

// The steps, in the order in which they must run. Each adds to `findings` and `workload`.
void FindPythonFaults(SubjectContext& context);
void FindRecordFaults(SubjectContext& context);
void FindLoadFaults(SubjectContext& context);
void FindGpuCodeFaults(SubjectContext& context);
void FindJitCompilers(SubjectContext& context);

// FindLoadFaults calls these. The first two turn the faults of `attempts` into findings.
void ExplainMissingLibraries(SubjectContext& context, const std::vector<LoadAttempt>& attempts);
void ExplainMissingSymbols(SubjectContext& context, const std::vector<LoadAttempt>& attempts);
// Finds files that load but are the wrong ones, among those of `image` from index `first` on.
void FindWrongCopies(SubjectContext& context, const ProcessImage& image, size_t first);
// Finds a stub or an unfit cuda-compat that would load in place of the driver's libraries.
void FindWrongDriver(SubjectContext& context, const ProcessImage& image);
// Why the loader chose `file`, as in "LD_LIBRARY_PATH (/etc/default/server:3) has /opt/old/lib".
std::string WhyPicked(const SubjectContext& context, const LoadedFile& file);
// How to make the loader pass over `file`. `better` is the copy that should win, or "".
std::string HowToAvoidCopy(const SubjectContext& context, const LoadedFile& file,
                           const std::string& better);

// Whether a file has the hash that its distribution's RECORD gives. Unset if the RECORD has none.
std::optional<bool> MatchesRecord(const Distribution& owner, const std::string& path);

}  // namespace gpuform::agent
