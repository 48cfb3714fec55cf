#include "controller/sources/git_checkout.h"

#include "absl/strings/escaping.h"
#include "common/percent_decode.h"
#include "common/process.h"
#include "common/redaction.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::hours kGitDeadline{1};

// Runs git against one remote.
class GitRemote {
 public:
  GitRemote(std::string program, const std::string& url) : program_(std::move(program)), url_(url) {
    // In one of git's hooks, these would point every command at the user's own repository.
    const Strings local =
        Split("GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY", " ");
    for (const std::string& variable : InheritedEnvironment()) {
      if (!Contains(local, variable.substr(0, variable.find('='))))
        environment_.push_back(variable);
    }
    environment_.insert(environment_.begin(), "GIT_TERMINAL_PROMPT=0");
    if (url.starts_with("http")) MoveLoginToEnvironment();
  }

  const std::string& url() const { return url_; }

  StatusOr<std::string> Run(Strings arguments) const {
    arguments.insert(arguments.begin(), program_);
    ASSIGN_OR_RETURN(const ProcessResult done, gpuform::Run({.arguments = arguments,
                                                             .environment = environment_,
                                                             .deadline = kGitDeadline,
                                                             .own_session = false}));
    if (done.exit_status == 0) return std::string(Trim(done.output));
    return Refused("{}", Printable(Join(Split(RedactUrlsIn(done.errors), "\r\n"), " ")));
  }

 private:
  // Other users can read a command line, so the login becomes a header for that server alone.
  void MoveLoginToEnvironment() {
    const size_t start = url_.find("://") + 3;
    const size_t path = std::min(url_.find('/', start), url_.size());
    const size_t at_sign = url_.rfind('@', path);
    if (at_sign == std::string::npos) return;
    std::string login = PercentDecode(url_.substr(start, at_sign - start));
    if (!StrContains(login, ":")) login += ':';
    url_.erase(start, at_sign + 1 - start);
    const uint64_t index = ParseNumber(Environment("GIT_CONFIG_COUNT")).value_or(0);
    std::erase_if(environment_, [](auto& one) { return one.starts_with("GIT_CONFIG_COUNT="); });
    environment_.insert(environment_.end(), {Format("GIT_CONFIG_COUNT={}", index + 1),
                                             Format("GIT_CONFIG_KEY_{}=http.{}/.extraHeader", index,
                                                    url_.substr(0, url_.find('/', start))),
                                             Format("GIT_CONFIG_VALUE_{}=Authorization: Basic {}",
                                                    index, absl::Base64Escape(login))});
  }

  std::string program_;
  std::string url_;
  Strings environment_;
};

StatusOr<std::string> FindCommit(const GitRemote& git, const std::string& folder,
                                 const std::string& revision) {
  const auto commit_of = [&](const std::string& name) {
    return git.Run({"-C", folder, "rev-parse", "--verify", "--end-of-options", name + "^{commit}"});
  };
  for (const std::string& name : {revision, "origin/" + revision}) {
    if (auto commit = commit_of(name); commit.ok()) return commit;
  }
  // A clone has only what branches and tags lead to, which leaves out pull requests.
  RETURN_IF_ERROR(git.Run({"-C", folder, "fetch", "--quiet", "--", "origin", revision}).status());
  return commit_of("FETCH_HEAD");
}

}  // namespace

bool IsCommit(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

StatusOr<std::string> CheckOut(const PythonRequirement& repository, const std::string& revision,
                               const std::string& folder) {
  const std::string url = repository.location.substr(std::string_view("git+").size());
  const std::string shown = RedactUrl(url);
  const auto program = FindProgram("git", Environment("PATH"));
  if (!program.ok()) {
    return Refused("{} is a git repository, and the controller has no git", shown)
        .Id(FindingId::kPythonBuild)
        .Fix("Install git on the controller.");
  }
  const GitRemote git(*program, url);
  const auto unreadable = [&](const Status& error) {
    return Error(error)
        .In("cannot clone " + shown)
        .Id(FindingId::kArtifactDownload)
        .Fix("Check the URL, and that `git clone` works with it for this user, with no prompt.");
  };
  // The whole history, since many packages take their version from tags; but no old files.
  const auto cloned = git.Run({"clone", "--quiet", "--no-checkout", "--filter=blob:none",
                               "--origin=origin", "--", git.url(), folder});
  if (!cloned.ok()) return unreadable(cloned.status());
  auto commit = FindCommit(git, folder, revision.empty() ? "HEAD" : revision);
  if (!commit.ok()) {
    return Refused("{} has no {} {}", shown,
                   IsCommit(revision) ? "commit" : "branch, tag or commit", revision)
        .Id(FindingId::kArtifactMissing)
        .Fix(
            "Name one that it has. If the lock pinned a commit that has been rewritten since, run "
            "`gpuform lock --upgrade`.");
  }
  for (const Strings& step :
       {Strings{"-C", folder, "checkout", "--quiet", "--detach", *commit},
        Strings{"-C", folder, "submodule", "--quiet", "update", "--init", "--recursive"}}) {
    if (const auto done = git.Run(step); !done.ok()) return unreadable(done.status());
  }
  return commit;
}

}  // namespace gpuform::controller
