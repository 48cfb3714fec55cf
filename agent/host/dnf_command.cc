#include "agent/host/dnf_command.h"

#include "agent/host/dnf_keys.h"
#include "common/folder.h"
#include "common/redaction.h"

namespace gpuform::agent {

StatusOr<ProcessResult> CallDnf(Strings arguments, std::chrono::minutes deadline,
                                const Strings& variables) {
  ASSIGN_OR_RETURN(arguments[0], FindProgram(arguments[0]));
  Command command = {
      .arguments = arguments, .environment = CleanEnvironment(), .deadline = deadline};
  command.environment.insert(command.environment.end(), variables.begin(), variables.end());
  return Run(command);
}

StatusOr<ProcessResult> QueryDnf(Strings arguments) {
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create("/tmp"));
  RETURN_IF_ERROR(CopyRepositoryKeys("", scratch.path()));
  // Of what dnf keeps in persistdir, only these saved module streams bear on its choice of
  // packages.
  RETURN_IF_ERROR(MakeLinkInside(scratch.path(), "modulefailsafe", "/var/lib/dnf/modulefailsafe"));
  for (const char* option : {"logdir", "cachedir", "persistdir"}) {
    arguments.push_back(Format("--setopt={}={}", option, scratch.path()));
  }
  ASSIGN_OR_RETURN(ProcessResult done, CallDnf(arguments, std::chrono::minutes(15)));
  // With skip_if_unavailable the query goes on without such a repository. The real run would import
  // the key, and might then install other packages than were planned.
  for (const SignatureFailure& failure : ReadSignatureFailures(done.errors)) {
    if (!failure.new_keys.empty()) return SignatureError(failure);
  }
  return done;
}

Error DnfError(const ProcessResult& done) {
  if (const auto failures = ReadSignatureFailures(done.errors); !failures.empty())
    return SignatureError(failures.back());
  const bool has_untrusted_package = StrContains(done.errors, "GPG check FAILED");
  return Refused("dnf failed: {}", Trim(RedactUrlsIn(done.errors).substr(0, 2000)))
      .Id(FindingId::kPackagesState)
      .Fix("{}", has_untrusted_package
                     ? "A package is unsigned, or signed by a key that rpm has not imported and "
                       "its repository's `gpgkey` does not list. Check the mirror, and whether "
                       "its publisher has a new key."
                     : "Fix that with dnf on the node.");
}

}  // namespace gpuform::agent
