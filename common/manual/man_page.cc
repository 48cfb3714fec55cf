#include "common/format.h"
#include "common/manual/manual.h"
#include "common/protocol.h"

namespace gpuform {
namespace {

std::string RoffCharacter(char c) {
  switch (c) {
    case '\\':
      return "\\e";
    case '-':
      return "\\-";
    case '\'':
      return "\\(aq";
    case '`':
      return "\\(ga";
    case '~':
      return "\\(ti";
    case '\n':
      return " ";
    default:
      return {c};
  }
}

// Escapes `text` as one line that roff prints literally.
std::string Roff(std::string_view text) {
  std::string line = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) line += RoffCharacter(c);
  return line;
}

std::string Sentence(const std::string& help) {
  return Roff(help.ends_with('.') ? help : help + ".");
}

std::string Usage(const ManualCommand& command) {
  std::string line = Format("\\fB{}\\fR [\\fIOPTIONS\\fR]", Roff(command.path));
  if (!command.commands.empty()) line += " [\\fICOMMAND\\fR]";
  for (const ManualOption& option : command.options) {
    if (!option.positional()) continue;
    const std::string name = Format("\\fI{}\\fR{}", option.names[0], option.repeats ? "..." : "");
    line += option.required ? " " + name : Format(" [{}]", name);
  }
  return line + "\n";
}

std::string Entry(const ManualOption& option) {
  std::string head =
      Format("\\f{}{}\\fR", option.positional() ? 'I' : 'B', Roff(Join(option.names)));
  if (!option.positional() && !option.value.empty()) {
    head += Format(" \\fI{}\\fR",
                   Roff(option.choices.empty() ? option.value : Join(option.choices, "|")));
  }
  const std::string default_note =
      option.default_value.empty() ? "" : Format(" (default: {})", option.default_value);
  return Format(".TP\n{}\n{}\n", head, Sentence(option.help + default_note));
}

}  // namespace

std::string ManPage(const Manual& manual) {
  const ManualCommand& program = manual.front();
  std::string page = Format(
      ".TH {0} 1 \"\" \"gpuform {1}\" \"gpuform manual\"\n.nh\n.ad l\n.SH NAME\n{0} \\- {2}\n"
      ".SH SYNOPSIS\n{3}.SH DESCRIPTION\n{4}\n",
      Roff(program.path), ProgramVersion(), Roff(program.help), Usage(program),
      Sentence(program.help));
  if (!program.footer.empty()) page += Format(".PP\n{}\n", Roff(program.footer));
  page += ".SH OPTIONS\n";
  for (const ManualOption& option : program.options) page += Entry(option);
  page += ".SH COMMANDS\n";
  for (const ManualCommand& command : manual) {
    if (&command == &program) continue;
    page +=
        Format(".SS {}\n{}.PP\n{}\n", Roff(command.path), Usage(command), Sentence(command.help));
    if (!command.footer.empty() && command.footer != program.footer) {
      page += Roff(command.footer) + "\n";
    }
    for (const ManualOption& option : command.options) {
      if (option.names.back() != "--help") page += Entry(option);
    }
  }
  return page + Format(
                    ".SH SEE ALSO\n.BR {} (1)\n.PP\nThe whole manual comes with gpuform, in "
                    "\\fIshare/doc/gpuform\\fR below \\fI/usr\\fR or \\fI/usr/local\\fR.\n",
                    Roff(program.path == "gpuform" ? "gpuform-agent" : "gpuform"));
}

}  // namespace gpuform
