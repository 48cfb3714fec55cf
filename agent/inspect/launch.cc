#include "agent/inspect/launch.h"

#include "agent/inspect/shell_script.h"
#include "agent/inspect/unit_syntax.h"
#include "agent/inspect/variable_barriers.h"
#include "common/elf.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr int kDeepestScript = 6;
constexpr int kMaxScripts = 200;

bool IsOneOf(const std::string& word, std::string_view list) {
  return Contains(Split(list, " "), word);
}

Strings After(const Strings& words, size_t count) {
  return {words.begin() + static_cast<ptrdiff_t>(std::min(count, words.size())), words.end()};
}

Strings ProfileFiles(const std::string& home, bool interactive) {
  Strings files = Glob("/etc/profile.d/*.sh");
  if (interactive) files.insert(files.begin(), {"/etc/environment", "/etc/bash.bashrc"});
  files.push_back(home + (Exists(home + "/.bash_profile") ? "/.bash_profile" : "/.profile"));
  if (interactive) files.insert(files.end(), {home + "/.bashrc", home + "/.zshrc"});
  return files;
}

class Follower {
 public:
  explicit Follower(Launch start) : now_(std::move(start)) {}

  const Launch& now() const { return now_; }
  Launch Result() && { return best_ ? *std::move(best_) : std::move(now_); }

  // `is_last`: nothing runs after it, so if it cannot start, that is the service's fault.
  void Command(Strings words, const std::string& origin, bool is_last, int depth) {
    for (; !words.empty() && Assign(words[0], origin, true); words = After(words, 1)) {
    }
    if (words.empty() || depth > kDeepestScript) return;
    if (StrContains(words[0], kUnknownText))
      return Settle(is_last, [&] { now_.opaque = origin + " runs a command that it computes"; });
    const std::string program = Locate(words[0]);
    if (program.empty()) {
      return Settle(is_last, [&] {
        now_.fault = Format("{} runs {}, which {}", origin, words[0],
                            StrContains(words[0], "/") ? "does not exist" : "is not on its PATH");
      });
    }
    const std::string name = BaseName(program);
    if (IsOneOf(name,
                "env numactl taskset nice ionice chrt nohup setsid stdbuf timeout time tini "
                "dumb-init")) {
      size_t next = 1;
      while (next < words.size() &&
             (words[next].starts_with('-') ||
              (!StrContains(words[next], "=") && Locate(words[next]).empty() &&
               !StrContains(words[next], "/") && name != "env")))
        ++next;
      return Command(After(words, next), origin, is_last, depth + 1);
    }
    if (IsOneOf(name, "sh bash dash zsh")) return Shell(words, origin, is_last, depth);
    if (IsOneOf(name, "uv conda mamba micromamba") && words.size() > 2 && words[1] == "run") {
      return RunInEnvironment(words, origin, is_last, depth);
    }
    if (IsOneOf(name,
                "docker podman apptainer singularity enroot nerdctl sudo su runuser screen tmux")) {
      // An earlier sudo in a script only prepares something.
      if (is_last || IsContainerEngine(name)) now_.cut_off = VariablesCutOff(words, now_);
      return Settle(is_last,
                    [&] { now_.opaque = Format("{} starts it through {}", origin, name); });
    }
    if (ElfFile::HasMagic(program) || GlobMatches("python*", name))
      return Found(program, words, is_last);
    const std::string text = ReadFile(program, kLargestScript).value_or("");
    if (!text.starts_with("#!"))
      return Settle(is_last, [&] { now_.opaque = "cannot read " + program; });
    Strings interpreted = Split(text.substr(2, text.find('\n') - 2), " \t");
    interpreted.push_back(program);
    interpreted.insert(interpreted.end(), words.begin() + 1, words.end());
    Command(interpreted, program + ":1", is_last, depth + 1);
  }

  void Source(const std::string& file, const Strings& arguments, int depth) {
    if (GlobMatches("*/bin/activate", file) && Exists(Parent(Parent(file)) + "/pyvenv.cfg")) {
      return Activate(Parent(Parent(file)), "VIRTUAL_ENV", file);
    }
    if (BaseName(file) == "conda.sh" || ++scripts_ > kMaxScripts || depth > kDeepestScript) return;
    Script(ReadFile(file, kLargestScript).value_or(""), file, true, arguments, depth + 1);
  }

 private:
  std::string Absolute(const std::string& path) const {
    if (path.starts_with('/')) return path;
    return (now_.working_directory == "/" ? "" : now_.working_directory) + "/" +
           path.substr(path.starts_with("./") ? 2 : 0);
  }

  std::string Locate(const std::string& word) const {
    if (!StrContains(word, "/"))
      return FindProgram(word, ValueOf(now_.environment, "PATH")).value_or("");
    // What this user may not see may well be there.
    return FileSize(Absolute(word)) || errno == EACCES ? Absolute(word) : "";
  }

  template <typename Note>
  void Settle(bool is_last, Note note) {
    if (!is_last) return;
    note();
    best_ = now_;
  }

  void Found(const std::string& program, const Strings& words, bool is_last) {
    const bool is_python = BaseName(program).starts_with("python");
    const bool is_systems = IsOneOf(Parent(program), "/bin /sbin /usr/bin /usr/sbin");
    if (!is_last && !is_python && (is_systems || (best_ && best_->is_python))) return;
    best_ = now_;
    best_->program = program;
    best_->arguments = words;
    best_->is_python = is_python;
  }

  bool Assign(const std::string& word, const std::string& origin, bool exported) {
    const std::string name = word.substr(0, word.find('='));
    if (name == word || !IsVariableName(name)) return false;
    const bool visible =
        exported || all_exported_ || FindSetting(now_.environment, name) != nullptr;
    Set(visible ? now_.environment : locals_, name, word.substr(name.size() + 1), origin);
    return true;
  }

  void Activate(const std::string& prefix, const std::string& variable, const std::string& origin) {
    Set(now_.environment, variable, prefix, origin);
    Set(now_.environment, "PATH", prefix + "/bin:" + ValueOf(now_.environment, "PATH"), origin);
  }

  void ActivateConda(const std::string& name, const std::string& origin) {
    Strings found = {name};
    const std::string home = ValueOf(now_.environment, "HOME");
    for (const std::string& base :
         Strings{home + "/*", home + "/.conda", "/opt/*", "/usr/local/*"}) {
      const std::string pattern = base + (name == "base" ? "" : "/envs/" + name) + "/conda-meta";
      for (const std::string& meta : Glob(pattern)) found.push_back(Parent(meta));
    }
    const auto prefix = std::find_if(found.begin(), found.end(),
                                     [](auto& one) { return IsFolder(one + "/conda-meta"); });
    if (prefix == found.end())
      now_.opaque =
          Format("{} activates the conda environment {}, which was not found", origin, name);
    if (prefix != found.end()) Activate(*prefix, "CONDA_PREFIX", origin);
  }

  void RunInEnvironment(const Strings& words, const std::string& origin, bool is_last, int depth) {
    std::string project = now_.working_directory;
    size_t next = 2;
    for (; next + 1 < words.size() && words[next].starts_with('-'); ++next) {
      const std::string& option = words[next];
      if (IsOneOf(option, "-n --name -p --prefix")) ActivateConda(words[++next], origin);
      if (IsOneOf(option, "--project --directory")) project = Absolute(words[++next]);
    }
    if (BaseName(words[0]) == "uv" && IsFolder(project + "/.venv"))
      Activate(project + "/.venv", "VIRTUAL_ENV", origin);
    Strings rest = After(words, next);
    if (!rest.empty() && rest[0].ends_with(".py")) rest.insert(rest.begin(), "python");
    Command(rest, origin, is_last, depth + 1);
  }

  void Shell(const Strings& words, const std::string& origin, bool is_last, int depth) {
    std::string flags;
    size_t next = 1;
    for (; next < words.size() && words[next].starts_with('-'); ++next) {
      flags += words[next] == "--login" ? "l" : words[next].starts_with("--") ? "" : words[next];
      if (words[next].ends_with('o')) ++next;
    }
    if (next >= words.size()) return;
    for (const std::string& file : StrContains(flags, "l")
                                       ? ProfileFiles(ValueOf(now_.environment, "HOME"), false)
                                       : Strings()) {
      Source(file, {}, depth);
    }
    if (is_last) best_.reset();
    if (StrContains(flags, "c")) {
      Script(words[next], origin, false, After(words, next + 1), depth + 1);
    } else if (const std::string file = Absolute(words[next]); Locate(file).empty()) {
      Settle(is_last,
             [&] { now_.fault = Format("{} runs {}, which does not exist", origin, file); });
    } else {
      Strings arguments = After(words, next);
      arguments[0] = file;
      Source(file, arguments, depth);
    }
    if (!best_)
      Settle(is_last,
             [&] { now_.opaque = origin + " runs a script in which no server was found"; });
  }

  void Script(const std::string& text, const std::string& where, bool has_lines,
              const Strings& arguments, int depth) {
    now_.scripts += text;
    const auto lookup = [&](const std::string& name) {
      if (name == "@" || name == "*") return Join(After(arguments, 1), " ");
      if (const auto index = ParseNumber(name))
        return *index < arguments.size() ? arguments[*index] : "";
      if (name == "PWD") return now_.working_directory;
      return ValueOf(FindSetting(now_.environment, name) != nullptr ? now_.environment : locals_,
                     name);
    };
    ReadShellCommands(text, lookup, [&](Strings words, size_t line) {
      while (!words.empty() && IsOneOf(words[0], "if then else elif do while until ! { }"))
        words = After(words, 1);
      const bool replaces = words.size() > 1 && words[0] == "exec" && !StrContains(words[1], ">") &&
                            !StrContains(words[1], "<");
      const std::string origin = has_lines ? Format("{}:{}", where, line) : where;
      if (replaces) Command(After(words, 1), origin, true, depth);
      if (!replaces && !words.empty() && !Builtin(words, origin, arguments, depth))
        Command(words, origin, false, depth);
      return !replaces;
    });
  }

  bool Builtin(const Strings& words, const std::string& origin, const Strings& arguments,
               int depth) {
    const std::string& name = words[0];
    const std::string first = words.size() > 1 ? words[1] : "";
    if (name == "export" || std::all_of(words.begin(), words.end(),
                                        [](auto& word) { return StrContains(word, "="); })) {
      for (const std::string& word : words) {
        if (Assign(word, origin, name == "export")) continue;
        if (const facts::Setting* local = FindSetting(locals_, word))
          Set(now_.environment, word, local->value(), local->origin());
      }
    } else if (name == "unset") {
      for (const std::string& word : words) Unset(now_.environment, word);
    } else if (name == "set") {
      if (GlobMatches("[-+]*a*", first)) all_exported_ = first[0] == '-';
    } else if (name == "cd" && !first.empty()) {
      now_.working_directory = Absolute(first);
    } else if (words.size() > 2 && (first == "activate" || (first.ends_with("/bin/activate") &&
                                                            IsOneOf(name, "source .")))) {
      ActivateConda(words[2], origin);
    } else if (IsOneOf(name, "source .") && !first.empty()) {
      Source(Absolute(first), arguments, depth);
    } else {
      return IsOneOf(
          name, "[ [[ test echo printf fi done esac case for return exit trap wait eval alias");
    }
    return true;
  }

  Launch now_;
  std::optional<Launch> best_;
  Settings locals_;
  bool all_exported_ = false;
  int scripts_ = 0;
};

}  // namespace

Launch FollowLaunch(const Strings& command, const std::string& origin, Launch start) {
  Follower follower(std::move(start));
  Strings words = command;
  // systemd looks for a bare name in its own folders, not on the service's PATH.
  if (!words.empty() && !StrContains(words[0], "/"))
    words[0] = FindProgram(words[0]).value_or("/usr/bin/" + words[0]);
  follower.Command(words, origin, true, 0);
  return std::move(follower).Result();
}

Settings ReadProfile(const std::string& home) {
  Launch start = {.environment =
                      ParseSettings({"HOME=" + home, Format("PATH={}", kSystemPath)}, "")};
  Follower follower(start);
  for (const std::string& file : ProfileFiles(home, true)) follower.Source(file, {}, 0);
  Settings changed;
  for (const facts::Setting& setting : follower.now().environment) {
    if (!setting.origin().empty() && IsRelevantVariable(setting.name())) *changed.Add() = setting;
  }
  return changed;
}

}  // namespace gpuform::agent
