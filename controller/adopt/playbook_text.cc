#include "controller/adopt/playbook_text.h"

#include "common/version.h"

namespace gpuform::controller {
namespace {

constexpr size_t kWidth = 100;

// Quotes `text` unless every YAML reader would take it for a string.
std::string YamlScalar(std::string_view text) {
  static const Strings kSpecial = Split("true false yes no on off y n null", " ");
  if (IsWord(text, "._/+=-") && GlobMatches("[A-Za-z/]*", std::string(text)) &&
      !Contains(kSpecial, Lower(text))) {
    return std::string(text);
  }
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += (c >= 0 && c < ' ') || c == '\x7f' ? Format("\\x{:02x}", static_cast<int>(c))
                                                 : std::string(1, c);
  }
  return quoted + "\"";
}

// As YamlScalar, but also escapes ${, which in a stack would start a variable.
std::string StackValue(std::string text) {
  for (size_t at = 0; (at = text.find("${", at)) != std::string::npos; at += 3)
    text.insert(at, "$");
  return YamlScalar(text);
}

// Appends `words` to `line`, wrapping at kWidth. Later lines start with `lead`.
std::string Wrap(std::string line, const Strings& words, const std::string& lead) {
  std::string text;
  bool at_line_start = true;
  for (const std::string& word : words) {
    if (!at_line_start && line.size() + word.size() >= kWidth) {
      text += std::exchange(line, lead) + "\n";
      at_line_start = true;
    }
    line += std::exchange(at_line_start, false) ? word : " " + word;
  }
  return text + line + "\n";
}

// Formats a wrapped comment. Unicode's line separators become spaces, since some YAML readers would
// end the comment at them.
std::string Comment(const std::string& first, const std::string& text, const std::string& lead) {
  std::string plain = Printable(text);
  for (const std::string_view ending : {"\u0085", "\u2028", "\u2029"}) {
    for (size_t at = 0; (at = plain.find(ending, at)) != std::string::npos;)
      plain.replace(at, ending.size(), " ");
  }
  return Wrap(first, Split(plain, " \n"), lead);
}

// This and ListLine return nothing for an empty value.
std::string KeyLine(const std::string& key, const std::string& value) {
  return value.empty() ? "" : Format("{}: {}\n", key, StackValue(value));
}

template <typename Items>
std::string ListLine(const std::string& key, const Items& items) {
  Strings words;
  for (const std::string& item : items) words.push_back(StackValue(item) + ",");
  if (words.empty()) return "";
  words.back().back() = ']';
  return Wrap(key + ": [", words, std::string(key.size() + 3, ' '));
}

std::string Section(const std::string& key, const std::string& comment, const std::string& body) {
  if (body.empty()) return "";
  return Format("\n{}  {}:\n{}", comment.empty() ? "" : Comment("  # ", comment, "  # "), key,
                body);
}

std::string AsFound(bool as_found) { return as_found ? "      as_found: true\n" : ""; }

std::string RequirementsText(const v1::Requirements& wanted) {
  const std::string gpus = KeyLine("      count", wanted.gpu_count()) +
                           KeyLine("      compute_capability", wanted.compute_capability());
  return Section(
      "requires", "Checked, never changed.",
      (gpus.empty() ? "" : "    gpus:\n" + gpus) + KeyLine("    driver", wanted.driver()));
}

std::string ToolkitsText(const v1::Stack& stack) {
  std::string text;
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    const bool exact = Version::Of(toolkit.release()).size() == 3;
    text += KeyLine("    - version", exact ? toolkit.release() : toolkit.version());
    text += KeyLine("      source", toolkit.source()) + AsFound(toolkit.as_found());
    text +=
        KeyLine("      path", toolkit.path()) + ListLine("      components", toolkit.components());
    text += Format("      ldconfig: {}\n", toolkit.ldconfig());
  }
  text = Section("toolkits", "", text) + KeyLine("  default_toolkit", stack.default_toolkit());
  if (!stack.libraries().empty())
    text += "\n  # These must load host-wide.\n" + ListLine("  libraries", stack.libraries());
  std::string bridges;
  for (const v1::Headers& headers : stack.headers()) {
    bridges += KeyLine("    - toolkit", headers.toolkit()) + ListLine("      need", headers.need());
    bridges += KeyLine("      via", Lower(v1::Headers::Via_Name(headers.via())));
    bridges += KeyLine("      from", headers.from());
  }
  return text + Section("headers", "Linked by hand from one toolkit into another.", bridges);
}

std::string PythonText(const v1::Python& python, int number) {
  std::string text = KeyLine("    - name", python.name()) + AsFound(python.as_found());
  text += KeyLine("      path", python.path()) + KeyLine("      version", python.version());
  text += KeyLine("      interpreter", python.interpreter()) + KeyLine("      cuda", python.cuda());
  text +=
      ListLine("      editable", python.editable()) + ListLine("      imports", python.imports());
  if (python.wheels().empty()) return text;
  text += python.as_found() ? "      packages:\n" : Format("      packages: &pins{}\n", number);
  for (const v1::Wheel& wheel : python.wheels())
    text += Format("        - {}\n", StackValue(wheel.name() + "==" + wheel.version()));
  if (python.as_found()) return text;
  return text + "      # These versions win over what the packages ask of each other.\n" +
         Format("      overrides: *pins{}\n", number);
}

std::string ServiceText(const v1::Service& service) {
  std::string text = KeyLine("    - unit", service.unit()) + AsFound(service.as_found());
  text += KeyLine("      toolkit", service.toolkit()) + KeyLine("      python", service.python());
  if (!service.has_ready()) return text;
  return text + "      ready:\n" + KeyLine("        get", service.ready().url());
}

}  // namespace

std::string PlaybookText(const std::string& name, const std::string& about,
                         const HostGroup& group) {
  std::string text = Comment("# ", about, "# ");
  for (const v1::Finding& finding : group.findings) {
    const std::string hosts = JoinSome({finding.affects().begin(), finding.affects().end()});
    text += "#\n";
    text += Comment("# ",
                    Format("{}{}: {}", Lower(v1::Finding::Severity_Name(finding.severity())),
                           hosts.empty() ? "" : " on " + hosts, finding.summary()),
                    "#   ");
    if (!finding.cause().empty()) text += Comment("#   cause: ", finding.cause(), "#     ");
    if (!finding.fix().empty()) text += Comment("#   fix: ", finding.fix(), "#     ");
  }
  text += "version: 1\n" + KeyLine("name", name) + ListLine("hosts", group.hosts);

  const v1::Stack& stack = group.stack;
  std::string pythons;
  for (int i = 0; i < stack.python_size(); ++i) pythons += PythonText(stack.python(i), i + 1);
  std::string services;
  for (const v1::Service& service : stack.services()) services += ServiceText(service);
  const std::string body =
      RequirementsText(stack.requirements()) + ToolkitsText(stack) +
      Section("python", "", pythons) +
      Section("services",
              "Add a `smoke` request to each, so that a change is proved by a real answer.",
              services);
  return text + (body.empty() ? "\nstack: {}\n" : "\nstack:" + body);
}

}  // namespace gpuform::controller
