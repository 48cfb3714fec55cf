// Says why a CUDA stack is broken. It changes nothing, and this process parses none of the files
// that it judges: sandboxed children do, each as the user whose files they are.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

struct DoctorOptions {
  v1::DoctorRequest request;
  // Another root folder to read. Nothing in it is run.
  std::string root;
  // The caller's NAME=value, for whatever has no unit or process. Empty for a plain environment.
  Strings environment;
  std::string working_directory = "/";

  // From the node's records, if it has any.
  google::protobuf::RepeatedPtrField<v1::Waiver> waivers;
  std::string required_gpus;
  // The real paths of the header links that gpuform made.
  std::set<std::string> own_links;
  // Judged whether or not they look like GPU services.
  Strings managed_units;
  // The playbook's, for their `ready` requests.
  google::protobuf::RepeatedPtrField<v1::Service> services;
  // For each unit that runs on files which a change has replaced, a sentence that says so.
  std::map<std::string, std::string> stale_units;
  // Compilers are run for the managed units even in a diagnosis that only reads.
  bool proves_managed_units = false;
};

// An error is bad input: the request names something that is not there.
StatusOr<v1::Report> Consult(const DoctorOptions& consultation);

// Two of its readings by themselves. A subject has only the variables that the doctor reads, and
// those of `variables`. For `drop_in`, see facts::Job.
StatusOr<facts::Subject> SurveyUnit(const std::string& unit, const Strings& variables,
                                    const std::optional<facts::Job::DropIn>& drop_in = {});
// With `names_only` it reads no package's files, and so lists no edits.
StatusOr<facts::Inventory> TakeInventory(const std::string& python, bool names_only,
                                         const std::string& root = "");

}  // namespace gpuform::agent
