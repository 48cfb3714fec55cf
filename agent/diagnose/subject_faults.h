// Diagnoses the libraries and the Python environment of one subject: a service, a process, or what
// the caller named. That takes symbol tables and file lists, which are too large to pass between
// processes. So unlike faults.h, this code reads files, and runs in the doctor's sandboxed child.
#pragma once

#include <set>

#include "agent/diagnose/finding_set.h"
#include "agent/diagnose/trial_verdicts.h"
#include "agent/diagnose/unmet_requirements.h"
#include "agent/inspect/library_copies.h"
#include "agent/inspect/package_sources.h"
#include "agent/inspect/process_image.h"
#include "agent/inspect/settings.h"

namespace gpuform::agent {

// Returns the subject's findings, and its workload: what it needs of the rest of the host. A file
// that cannot be read gives an unknown check.
facts::Answer FindSubjectFaults(const facts::Job& job);
// Plans the subject's trial and runs it. Only an isolated child may call it.
StatusOr<facts::Answer> PlanAndRunTrial(const facts::Job& job);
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
  bool has_gpu_code = false;
};

// What the steps of one subject's diagnosis share. Use it from one thread; `job` must outlive it.
struct SubjectContext {
  SubjectContext(const facts::Job& given_job, PythonEnvironment environment);

  // The name and version of the package that installed `path`, else the file's name.
  std::string Owner(const std::string& path) const;
  std::string Variable(const char* name) const { return ValueOf(subject.environment(), name); }
  bool HasGpu() const { return machine.gpus().gpus_size() + machine.pci_gpus_size() > 0; }
  // Whether the trial has loaded that file.
  bool WasLoaded(const std::string& path) const;
  // Whether the trial shows what is loaded of `package`, which may be null: it ran, and every step
  // of that package has worked. A fault in a file that it has not loaded is then only a warning.
  bool TrialCovers(const Distribution* package) const;
  // Whether it is there for its own sake, or is known to be loaded wherever it is installed.
  bool IsWanted(const Distribution& package) const;
  // The packages in a failed step's traceback and message, the likeliest culprit first.
  std::vector<const Distribution*> PackagesInFailure(const facts::Trial::Step& step) const;
  // Whether a step that the subject needs has failed, with `package` among those.
  bool IsInFailure(const Distribution& package) const;

  const facts::Job& job;
  const facts::Subject& subject;
  const facts::Machine& machine;
  // Empty for a subject that runs no Python.
  const PythonEnvironment python;
  LoaderModel model;
  LibraryCopies copies;
  PackageSources sources;
  // Empty if there was no trial.
  std::vector<JudgedStep> steps;
  std::vector<UnmetRequirement> unmet;
  // "name version" of each package that a playbook's lock has put in the environment.
  Strings locked;
  // Filled by ReadBuilds.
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
  Severity worst = kError;
  // The step in which this very load has failed. Null if only the model says that it would.
  JudgedStep* seen_in = nullptr;
};

// Returns the subject's environment, which is empty if it has none. Fails if it cannot be read.
StatusOr<PythonLocation> LocateSubjectPython(const facts::Subject& subject);
void ReadBuilds(SubjectContext& context);

bool IsTorchLibrary(const std::string& soname);

// The steps, in the order in which they must run. Each adds to `findings` and `workload`.
void FindPythonFaults(SubjectContext& context);
void FindLoadFaults(SubjectContext& context);
void FindRecordFaults(SubjectContext& context);
void FindHiddenModules(SubjectContext& context);
void FindTrialFaults(SubjectContext& context);
void FindRequirementFaults(SubjectContext& context);
void FindGpuCodeFaults(SubjectContext& context);
void FindJitCompilers(SubjectContext& context);
void FindHostFaults(SubjectContext& context);
// The part of that which is about its hardening and the devices that its variables name.
void FindUnitFaults(SubjectContext& context);

// Adds python.companion for `causes`, which are all about one package, and marks them as reported.
v1::Finding& ReportRequirements(SubjectContext& context,
                                const std::vector<UnmetRequirement*>& causes, Severity severity);
// Adds service.host for a folder that `writer`, such as a package, must write and cannot.
v1::Finding& ReportUnwritable(SubjectContext& context, const std::string& folder,
                              const std::string& writer, Severity severity);
// Adds to `finding` what the step did and how it failed, and marks the step as explained.
void AddFailedStep(v1::Finding& finding, JudgedStep& failed);

// FindLoadFaults calls these. The first two turn the faults of `attempts` into findings.
void ExplainMissingLibraries(SubjectContext& context, const std::vector<LoadAttempt>& attempts);
void ExplainMissingSymbols(SubjectContext& context, const std::vector<LoadAttempt>& attempts);
// Returns the back ends of a native server that do not load. `started` is its process.
std::vector<LoadAttempt> TryNativeBackends(SubjectContext& context, const ProcessImage& started);
// `alone` has loaded without torch, and `torch` is a process that has imported only that.
void CheckOrderWithTorch(SubjectContext& context, const LoadAttempt& alone,
                         const ProcessImage& torch);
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
