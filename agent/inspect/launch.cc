#include "agent/inspect/launch.h"

#include "agent/inspect/container_command.h"
#include "agent/inspect/container_gpus.h"
#include "agent/inspect/dropped_variables.h"
#include "agent/inspect/shell_script.h"
#include "agent/inspect/unit_syntax.h"
#include "common/elf.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxScriptDepth = 6;
constexpr int kMaxScripts = 200;

// Programs that run the rest of their command line, in the same environment.
constexpr char kWrappers[] =
    "env numactl taskset nice ionice chrt nohup setsid stdbuf timeout time tini dumb-init";
// Programs that run a command somewhere that cannot be followed from here.
constexpr char kOpaqueLaunchers[] =
    "docker podman apptainer singularity enroot nerdctl sudo su runuser screen tmux";

// `list` is separated by spaces.
bool IsOneOf(const std::string& word, std::string_view list) {
  return Contains(Split(list, " "), word);
}

Strings DropFirst(const Strings& words, size_t count) {
  return {words.begin() + static_cast<ptrdiff_t>(std::min(count, words.size())), words.end()};
}

// The files that a login shell reads, in order.
Strings ProfileFiles(const std::string& home, bool interactive) {
  Strings files = Glob("/etc/profile.d/*.sh");
  if (interactive) files.insert(files.begin(), {"/etc/environment", "/etc/bash.bashrc"});
  files.push_back(home + (Exists(home + "/.bash_profile") ? "/.bash_profile" : "/.profile"));
  if (interactive) files.insert(files.end(), {home + "/.bashrc", home + "/.zshrc"});
  return files;
}

// Interprets commands and scripts just enough to track variables and the working directory. A
// script runs many programs, so it keeps the one that is most likely the server.
class LaunchFollower {
 public:
  explicit LaunchFollower(Launch start) : current_(std::move(start)) {}

  const Launch& current() const { return current_; }
  Launch Result() && { return server_ ? *std::move(server_) : std::move(current_); }

  // `is_last` says that nothing runs after this command, so it must be the server, and its failure
  // to start is the service's.
  void FollowCommand(Strings words, const std::string& origin, bool is_last, int depth) {
    while (!words.empty() && Assign(words[0], origin, true)) words = DropFirst(words, 1);
    if (words.empty() || depth > kMaxScriptDepth) return;
    if (StrContains(words[0], kUnknownText)) {
      return EndAsUnknown(is_last, origin + " runs a command that it computes");
    }
    const std::string program = Locate(words[0]);
    if (program.empty()) {
      const char* reason = StrContains(words[0], "/") ? "does not exist" : "is not on its PATH";
      return EndWithFault(is_last, Format("{} runs {}, which {}", origin, words[0], reason));
    }
    const std::string name = BaseName(program);
    if (IsOneOf(name, kWrappers)) {
      return FollowCommand(WrappedCommand(name, words), origin, is_last, depth + 1);
    }
    if (IsOneOf(name, "sh bash dash zsh")) return FollowShell(words, origin, is_last, depth);
    if (IsOneOf(name, "uv conda mamba micromamba") && words.size() > 2 && words[1] == "run") {
      return FollowRunInEnvironment(words, origin, is_last, depth);
    }
    const bool may_be_server = MayStartContainers(words) && (is_last || !IsSidecar(words));
    if (may_be_server) {
      current_.engine_command = words;
      current_.engine_command[0] = program;
    }
    if (IsOneOf(name, kOpaqueLaunchers) || IsDockerOrPodman(name)) {
      // An earlier sudo in a script only prepares something.
      if (is_last || IsContainerEngine(name)) {
        current_.dropped_variables = DroppedVariables(words, current_);
      }
      const std::string reason = Format("{} starts it through {}", origin, name);
      // What a script ran before its container only prepared that.
      if (may_be_server) server_.emplace(current_).opaque = reason;
      return EndAsUnknown(is_last, reason);
    }
    if (ElfFile::HasMagic(program) || GlobMatches("python*", name)) {
      return ConsiderAsServer(program, words, is_last);
    }
    FollowShebang(program, words, is_last, depth);
  }

  // Follows a script in the current shell, as `source` does.
  void Source(const std::string& file, const Strings& arguments, int depth) {
    if (GlobMatches("*/bin/activate", file) && Exists(Parent(Parent(file)) + "/pyvenv.cfg")) {
      return Activate(Parent(Parent(file)), "VIRTUAL_ENV", file);
    }
    if (BaseName(file) == "conda.sh" || ++scripts_ > kMaxScripts || depth > kMaxScriptDepth) return;
    FollowScript(ReadFile(file, kMaxScriptBytes).value_or(""), file, true, arguments, depth + 1);
  }

 private:
  std::string Absolute(const std::string& path) const {
    if (path.starts_with('/')) return path;
    return (current_.working_directory == "/" ? "" : current_.working_directory) + "/" +
           path.substr(path.starts_with("./") ? 2 : 0);
  }

  // The path of the program that `word` names, or "" if there is none.
  std::string Locate(const std::string& word) const {
    if (!StrContains(word, "/"))
      return FindProgram(word, ValueOf(current_.environment, "PATH")).value_or("");
    // A file that this user may not see is assumed to exist.
    return FileSize(Absolute(word)) || errno == EACCES ? Absolute(word) : "";
  }

  // Whether a script, which has started its server, runs a container with no GPU beside it.
  bool IsSidecar(const Strings& words) const {
    const auto command =
        ParseContainerCommand(words, current_.environment, current_.working_directory);
    return server_ && command.ok() && command->action == ContainerCommand::Action::kRun &&
           command->detaches && !AsksForGpus(command->containers[0]);
  }

  // These two record why no server was reached. Only the last command can decide that.
  void EndWithFault(bool is_last, const std::string& fault) {
    if (!is_last) return;
    current_.fault = fault;
    server_ = current_;
  }
  void EndAsUnknown(bool is_last, const std::string& reason) {
    if (!is_last) return;
    current_.opaque = reason;
    server_ = current_;
  }

  // Drops the wrapper and its own arguments. Its options are not known, so the command is taken to
  // start at the first word that is a program, a path or an assignment.
  Strings WrappedCommand(const std::string& wrapper, const Strings& words) const {
    const auto is_own_argument = [&](const std::string& word) {
      if (word.starts_with('-')) return true;
      return wrapper != "env" && !StrContains(word, "=") && !StrContains(word, "/") &&
             Locate(word).empty();
    };
    return {std::find_if_not(words.begin() + 1, words.end(), is_own_argument), words.end()};
  }

  void FollowShebang(const std::string& script, const Strings& words, bool is_last, int depth) {
    const std::string text = ReadFile(script, kMaxScriptBytes).value_or("");
    if (!text.starts_with("#!")) return EndAsUnknown(is_last, "cannot read " + script);
    Strings interpreted = Split(text.substr(2, text.find('\n') - 2), " \t");
    interpreted.push_back(script);
    interpreted.insert(interpreted.end(), words.begin() + 1, words.end());
    FollowCommand(interpreted, script + ":1", is_last, depth + 1);
  }

  // A later program replaces an earlier one, but a script's helpers, such as mkdir, do not count,
  // and only the last command can displace Python.
  void ConsiderAsServer(const std::string& program, const Strings& words, bool is_last) {
    const bool is_python = BaseName(program).starts_with("python");
    const bool is_system_program = IsOneOf(Parent(program), "/bin /sbin /usr/bin /usr/sbin");
    if (!is_last && !is_python && (is_system_program || (server_ && server_->is_python))) return;
    Launch& server = server_.emplace(current_);
    server.program = program;
    server.arguments = words;
    server.is_python = is_python;
  }

  // Applies `word` if it has the form NAME=value, and returns whether it has.
  bool Assign(const std::string& word, const std::string& origin, bool exported) {
    const std::string name = word.substr(0, word.find('='));
    if (name == word || !IsVariableName(name)) return false;
    const bool visible =
        exported || all_exported_ || FindSetting(current_.environment, name) != nullptr;
    Set(visible ? current_.environment : locals_, name, word.substr(name.size() + 1), origin);
    return true;
  }

  // Does what an environment's activation script would.
  void Activate(const std::string& prefix, const std::string& variable, const std::string& origin) {
    Set(current_.environment, variable, prefix, origin);
    Set(current_.environment, "PATH", prefix + "/bin:" + ValueOf(current_.environment, "PATH"),
        origin);
  }

  void ActivateConda(const std::string& name, const std::string& origin) {
    Strings found = {name};
    const std::string home = ValueOf(current_.environment, "HOME");
    for (const std::string& base :
         Strings{home + "/*", home + "/.conda", "/opt/*", "/usr/local/*"}) {
      const std::string pattern = base + (name == "base" ? "" : "/envs/" + name) + "/conda-meta";
      for (const std::string& meta : Glob(pattern)) found.push_back(Parent(meta));
    }
    const auto prefix = std::find_if(found.begin(), found.end(),
                                     [](auto& one) { return IsFolder(one + "/conda-meta"); });
    if (prefix == found.end()) {
      current_.opaque =
          Format("{} activates the conda environment {}, which was not found", origin, name);
      return;
    }
    Activate(*prefix, "CONDA_PREFIX", origin);
    // Users put a library path here. The compilers' scripts have too many branches to follow.
    for (const std::string& script : Glob(*prefix + "/etc/conda/activate.d/*.sh")) {
      if (StrContains(ReadFile(script, kMaxScriptBytes).value_or(""), "LD_LIBRARY_PATH"))
        Source(script, {}, kMaxScriptDepth - 1);
    }
  }

  // Follows `uv run` or `conda run`.
  void FollowRunInEnvironment(const Strings& words, const std::string& origin, bool is_last,
                              int depth) {
    std::string project = current_.working_directory;
    size_t next = 2;
    for (; next + 1 < words.size() && words[next].starts_with('-'); ++next) {
      const std::string& option = words[next];
      if (IsOneOf(option, "-n --name -p --prefix")) ActivateConda(words[++next], origin);
      if (IsOneOf(option, "--project --directory")) project = Absolute(words[++next]);
    }
    if (BaseName(words[0]) == "uv" && IsFolder(project + "/.venv"))
      Activate(project + "/.venv", "VIRTUAL_ENV", origin);
    Strings rest = DropFirst(words, next);
    if (!rest.empty() && rest[0].ends_with(".py")) rest.insert(rest.begin(), "python");
    FollowCommand(rest, origin, is_last, depth + 1);
  }

  void FollowShell(const Strings& words, const std::string& origin, bool is_last, int depth) {
    std::string flags;
    size_t next = 1;
    for (; next < words.size() && words[next].starts_with('-'); ++next) {
      if (words[next] == "--login") flags += "l";
      if (!words[next].starts_with("--")) flags += words[next];
      // As in `-o pipefail`.
      if (words[next].ends_with('o')) ++next;
    }
    if (next >= words.size()) return;
    if (StrContains(flags, "l")) {
      const std::string home = ValueOf(current_.environment, "HOME");
      for (const std::string& file : ProfileFiles(home, false)) Source(file, {}, depth);
    }
    if (is_last) server_.reset();
    if (StrContains(flags, "c")) {
      FollowScript(words[next], origin, false, DropFirst(words, next + 1), depth + 1);
    } else if (const std::string file = Absolute(words[next]); Locate(file).empty()) {
      EndWithFault(is_last, Format("{} runs {}, which does not exist", origin, file));
    } else {
      Strings arguments = DropFirst(words, next);
      arguments[0] = file;
      Source(file, arguments, depth);
    }
    if (!server_) EndAsUnknown(is_last, origin + " runs a script in which no server was found");
  }

  // The value of a variable or a positional parameter, in a script with those arguments.
  std::string ParameterValue(const std::string& name, const Strings& arguments) const {
    if (name == "@" || name == "*") return Join(DropFirst(arguments, 1), " ");
    if (const auto index = ParseNumber(name)) {
      return *index < arguments.size() ? arguments[*index] : "";
    }
    if (name == "PWD") return current_.working_directory;
    const bool is_exported = FindSetting(current_.environment, name) != nullptr;
    return ValueOf(is_exported ? current_.environment : locals_, name);
  }

  // `where` is the script's file if `has_lines`, and otherwise the origin of an `sh -c`.
  void FollowScript(const std::string& text, const std::string& where, bool has_lines,
                    const Strings& arguments, int depth) {
    current_.scripts += text;
    const auto lookup = [&](const std::string& name) { return ParameterValue(name, arguments); };
    ReadShellCommands(text, lookup, [&](Strings words, size_t line) {
      while (!words.empty() && IsOneOf(words[0], "if then else elif do while until ! { }"))
        words = DropFirst(words, 1);
      const std::string origin = has_lines ? Format("{}:{}", where, line) : where;
      // An exec with only a redirection does not replace the shell.
      const bool replaces_shell = words.size() > 1 && words[0] == "exec" &&
                                  !StrContains(words[1], ">") && !StrContains(words[1], "<");
      if (replaces_shell) {
        FollowCommand(DropFirst(words, 1), origin, true, depth);
      } else if (!words.empty() && !ApplyBuiltin(words, origin, arguments, depth)) {
        FollowCommand(words, origin, false, depth);
      }
      return !replaces_shell;
    });
  }

  // Applies `export ...`, or a command that has only assignments.
  void AssignAll(const Strings& words, const std::string& origin) {
    for (const std::string& word : words) {
      if (Assign(word, origin, words[0] == "export")) continue;
      if (const facts::Setting* local = FindSetting(locals_, word))
        Set(current_.environment, word, local->value(), local->origin());
    }
  }

  // Applies `words` if the shell itself would handle them, and returns whether it would.
  bool ApplyBuiltin(const Strings& words, const std::string& origin, const Strings& arguments,
                    int depth) {
    const std::string& name = words[0];
    const std::string first = words.size() > 1 ? words[1] : "";
    const bool only_assigns =
        std::all_of(words.begin(), words.end(), [](auto& word) { return StrContains(word, "="); });
    const bool sources = IsOneOf(name, "source .");
    // `conda activate NAME`, or `source /opt/conda/bin/activate NAME`.
    const bool activates_conda =
        words.size() > 2 && (first == "activate" || (sources && first.ends_with("/bin/activate")));
    if (name == "export" || only_assigns) {
      AssignAll(words, origin);
    } else if (name == "unset") {
      for (const std::string& word : words) Unset(current_.environment, word);
    } else if (name == "set") {
      if (GlobMatches("[-+]*a*", first)) all_exported_ = first[0] == '-';
    } else if (name == "cd" && !first.empty()) {
      current_.working_directory = Absolute(first);
    } else if (activates_conda) {
      ActivateConda(words[2], origin);
    } else if (sources && !first.empty()) {
      Source(Absolute(first), arguments, depth);
    } else {
      return IsOneOf(
          name, "[ [[ test echo printf fi done esac case for return exit trap wait eval alias");
    }
    return true;
  }

  // The state of the shell at the command being followed.
  Launch current_;
  // The state at the command that is so far the likeliest to be the server.
  std::optional<Launch> server_;
  // Shell variables that are not exported.
  Settings locals_;
  // `set -a` is in effect.
  bool all_exported_ = false;
  int scripts_ = 0;
};

}  // namespace

Launch FollowLaunch(const Strings& command, const std::string& origin, Launch start) {
  LaunchFollower follower(std::move(start));
  Strings words = command;
  // systemd looks for a bare name in its own folders, not on the service's PATH.
  if (!words.empty() && !StrContains(words[0], "/"))
    words[0] = FindProgram(words[0]).value_or("/usr/bin/" + words[0]);
  follower.FollowCommand(words, origin, true, 0);
  return std::move(follower).Result();
}

Settings ReadProfile(const std::string& home) {
  Launch start = {.environment =
                      ParseSettings({"HOME=" + home, Format("PATH={}", kSystemPath)}, "")};
  LaunchFollower follower(start);
  for (const std::string& file : ProfileFiles(home, true)) follower.Source(file, {}, 0);
  Settings changed;
  for (const facts::Setting& setting : follower.current().environment) {
    if (!setting.origin().empty() && IsRelevantVariable(setting.name())) *changed.Add() = setting;
  }
  return changed;
}

}  // namespace gpuform::agent
