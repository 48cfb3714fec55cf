// The doctor says why a CUDA stack is broken, and changes nothing. This folder decides what to read
// and to run; agent/diagnose turns the results into findings. The agent's own process parses none
// of the files in question: sandboxed children do, each as the user whose files they are.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "agent/host/secrets.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

struct DoctorOptions {
  v1::DoctorRequest request;
  // Another root folder to read. Nothing in it is run.
  std::string root;
  // The caller's variables as NAME=value, for files that belong to no unit or process. If it is
  // empty, a plain environment is assumed.
  Strings environment;
  std::string working_directory = "/";

  // The fields from here on come from the node's records, and are empty on an unmanaged node.
  google::protobuf::RepeatedPtrField<v1::Waiver> waivers;
  // The playbook's constraint on the number of GPUs.
  std::string required_gpus;
  // The real paths of the header links that gpuform made.
  std::set<std::string> own_links;
  // Units to diagnose even if nothing shows that they use a GPU.
  Strings managed_units;
  // The playbook's services, for their `ready` requests.
  google::protobuf::RepeatedPtrField<v1::Service> services;
  // For each unit that runs on files which a change has replaced, a sentence that says so.
  std::map<std::string, std::string> stale_units;
  // Compilers are run for the managed units even in a diagnosis that only reads.
  bool proves_managed_units = false;
  // So are the trials of those units, and of an environment that the request names.
  bool tries_managed = false;
  // NVML is asked even in such a diagnosis, and even if that starts GPUs.
  bool starts_gpus = false;
  // A trial is recalled while its inputs are unchanged.
  bool reuses_trials = false;
  // A trial that runs out of time counts as not run, so that the rest still gives an answer.
  bool excuses_slow_trials = false;
  // For each environment that gpuform has built, "name version" of its packages.
  std::map<std::string, Strings> locked_packages;
};

// Diagnoses this host. A fault is a finding in the report, and what cannot be read is an unknown
// check. It fails only for bad input: the request names something that is not there.
StatusOr<v1::Report> RunDoctor(const DoctorOptions& options);

// Runs a job or a probe in a child process, as RunInSandbox does.
using SandboxFunction = std::function<probe::Result(const probe::Request&)>;

// The same diagnosis, with the two ways in which the doctor meets the host given: the GPUs, and the
// sandbox through which it reads and runs everything else.
StatusOr<v1::Report> DiagnoseHost(const DoctorOptions& options, const probe::Gpus& gpus,
                                  const SandboxFunction& sandbox);

// Reads one unit as the doctor would. The subject has only the variables that the doctor uses, and
// those named in `variables`. For `drop_in`, see facts::Job. NotFound if there is no such unit, or
// it cannot be read.
StatusOr<facts::Subject> SurveyUnit(const std::string& unit, const Strings& variables,
                                    const std::optional<facts::Job::DropIn>& drop_in = {});

// The unit's secrets, with the variables and arguments of its containers. Those may be known only
// to their engine, as with `docker start`.
UnitSecrets SecretsOfUnit(const std::string& unit);

// Lists the packages of the environment at `python`, below `root`. With `names_only` it reads no
// package's files, and so lists no edits. Fails if the path is no Python environment.
StatusOr<facts::Inventory> ListPythonPackages(const std::string& python, bool names_only,
                                              const std::string& root = "");

}  // namespace gpuform::agent
