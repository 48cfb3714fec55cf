// Both scripts first find the innermost command on the line, and then offer what it takes.
#include "common/format.h"
#include "common/manual/manual.h"

namespace gpuform {
namespace {

constexpr char kBash[] = R"sh(# bash completion for {program}, from `{program} generate bash`.
_{program}() {{
  local word=$2 before=$3 command={program} flags='' offers='' files='' i
  # bash splits --flag=value in three.
  [[ $before != = ]] || before=${{COMP_WORDS[COMP_CWORD - 2]}}
  for ((i = 1; i < COMP_CWORD; i++)); do
    case "$command ${{COMP_WORDS[i]}}" in
      {paths}) command+=" ${{COMP_WORDS[i]}}" ;;
    esac
  done
  case $command in
{cases}  esac
  [[ $word != -* ]] || offers=$flags
  [[ -z $files ]] || compopt -o default
  mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$word")
}}
complete -F _{program} {program}
)sh";

constexpr char kZsh[] = R"sh(#compdef {program}
# From `{program} generate zsh`.
local command={program} i start=1
local -a subcommands
for ((i = 2; i < CURRENT; i++)); do
  case "$command $words[i]" in
    {paths}) command+=" $words[i]" start=$i ;;
  esac
done
shift $((start - 1)) words
((CURRENT -= start - 1))
case $command in
{cases}esac
)sh";

std::string ShellQuoted(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string CommandPatterns(const Manual& manual) {
  Strings paths;
  for (size_t i = 1; i < manual.size(); ++i) paths.push_back(ShellQuoted(manual[i].path));
  return Join(paths, " | ");
}

std::string BashOffer(const Strings& words, bool files) {
  return Format("offers={}{}", ShellQuoted(Join(words, " ")), files ? " files=yes" : "");
}

std::string BashCase(const ManualCommand& command) {
  Strings flags;
  std::string values;
  bool files = false;
  for (const ManualOption& option : command.options) {
    if (option.positional()) {
      files |= option.takes_files;
      continue;
    }
    flags.insert(flags.end(), option.names.begin(), option.names.end());
    if (option.value.empty()) continue;
    values += Format("        {}) {} ;;\n", Join(option.names, " | "),
                     BashOffer(option.choices, option.takes_files));
  }
  return Format(
      "    {})\n      case $before in\n{}        *) {} flags={} ;;\n      esac\n      ;;\n",
      ShellQuoted(command.path), values, BashOffer(KeysOf(command.commands), files),
      ShellQuoted(Join(flags, " ")));
}

// Escapes text for use inside a specification of zsh's _arguments.
std::string ZshEscaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (StrContains("\\[]:$`", {&c, 1})) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

// With no choices this gives an empty list, since with only a message zsh would not offer flags in
// a positional argument's place.
std::string ZshValue(const ManualOption& option, const std::string& label) {
  return Format(":{}:{}", ZshEscaped(label),
                option.takes_files ? "_files" : Format("({})", Join(option.choices, " ")));
}

std::string ZshCase(const ManualCommand& command) {
  Strings specifications;
  const auto add = [&](const std::string& one) { specifications.push_back(ShellQuoted(one)); };
  for (const ManualOption& option : command.options) {
    const char* const repeats = option.repeats ? "*" : "";
    if (option.positional()) {
      if (command.commands.empty()) add(repeats + ZshValue(option, option.help));
      continue;
    }
    for (const std::string& name : option.names) {
      const std::string help = Format("[{}]", ZshEscaped(option.help));
      add(option.value.empty() ? name + help
                               : Format("{}{}{}{}{}", repeats, name, name.size() > 2 ? "=" : "+",
                                        help, ZshValue(option, option.value)));
    }
  }
  std::string listed;
  for (const auto& [name, help] : command.commands) {
    listed += Format("    subcommands+=({})\n", ShellQuoted(Format("{}:{}", name, help)));
  }
  if (!listed.empty()) add("*: :{_describe command subcommands}");
  return Format("  {})\n{}    _arguments -s \\\n      {}\n    ;;\n", ShellQuoted(command.path),
                listed, Join(specifications, " \\\n      "));
}

std::string FillTemplate(const char* pattern, const Manual& manual,
                         std::string (*describe)(const ManualCommand&)) {
  std::string cases;
  for (const ManualCommand& command : manual) cases += describe(command);
  return FormatPacked(pattern, fmt::make_format_args(fmt::arg("program", manual.front().path),
                                                     fmt::arg("paths", CommandPatterns(manual)),
                                                     fmt::arg("cases", cases)));
}

}  // namespace

std::string BashCompletion(const Manual& manual) { return FillTemplate(kBash, manual, BashCase); }
std::string ZshCompletion(const Manual& manual) { return FillTemplate(kZsh, manual, ZshCase); }

}  // namespace gpuform
