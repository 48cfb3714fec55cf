#include "agent/doctor/trial_cache.h"

#include <sys/stat.h>

#include <set>

#include "agent/host/file_system.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

constexpr char kTrialFolder[] = "/run/gpuform-trials";
// A trial does not see every input, such as a file that C code opens.
constexpr std::time_t kMaxTrialAgeSeconds = 3600;

std::string TrialFileOf(const facts::Subject& subject) {
  return Format("{}/{}", kTrialFolder, Sha256Of(subject.name() + "\n" + subject.python()));
}

std::string DigestOfTrial(const facts::Job& job, const facts::Trial& trial) {
  // How the subject runs at this moment has no bearing on a fresh start.
  facts::Subject subject = job.subject();
  const std::string isolation = subject.unit().isolation().SerializeAsString();
  subject.clear_unit();
  subject.clear_running();
  Sha256 digest;
  for (const std::string& field :
       Strings{std::string(ProgramVersion()), subject.SerializeAsString(), isolation,
               job.machine().gpus().driver()})
    digest.AddField(field);
  for (const std::string& path : trial.inputs()) digest.AddField(std::to_string(StampOf(path)));
  return digest.Finish();
}

bool ChangedSince(const std::string& path, std::time_t time) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 && info.st_ctime >= time;
}

}  // namespace

std::optional<facts::Trial> RecallTrial(const facts::Job& job) {
  const std::string file = TrialFileOf(job.subject());
  facts::Trial trial;
  const bool is_valid = ChangedSince(file, std::time(nullptr) - kMaxTrialAgeSeconds) &&
                        trial.ParseFromString(ReadFile(file).value_or("")) &&
                        trial.digest() == DigestOfTrial(job, trial);
  return is_valid ? std::optional(trial) : std::nullopt;
}

void KeepTrial(const facts::Job& job, facts::Trial trial, std::time_t began) {
  std::set<std::string> inputs(trial.inputs().begin(), trial.inputs().end());
  inputs.insert(trial.loaded().begin(), trial.loaded().end());
  // The isolation has its own of these.
  std::erase_if(inputs,
                [](auto& path) { return IsWithin(path, "/proc") || IsWithin(path, "/dev"); });
  trial.mutable_inputs()->Assign(inputs.begin(), inputs.end());
  trial.set_digest(DigestOfTrial(job, trial));
  if (Any(inputs, [&](auto& path) { return ChangedSince(path, began); })) return;
  if (MakeFolders(kTrialFolder, 0700).ok())
    WriteFileAtomically(TrialFileOf(job.subject()), trial.SerializeAsString(), 0600).IgnoreError();
}

}  // namespace gpuform::agent
