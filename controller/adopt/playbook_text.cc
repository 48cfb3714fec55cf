#include "controller/adopt/playbook_text.h"

#include "common/version.h"

namespace gpuform::controller {
namespace {

constexpr size_t kWidth = 100;

// Quoted unless every YAML reader takes it for text.
std::string Scalar(std::string_view text) {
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

// In a stack, ${ would start a variable.
std::string Value(std::string text) {
  for (size_t at = 0; (at = text.find("${", at)) != std::string::npos; at += 3)
    text.insert(at, "$");
  return Scalar(text);
}

// Breaks between `words`. Later lines start with `lead`.
std::string Wrap(std::string line, const Strings& words, const std::string& lead) {
  std::string text;
  bool fresh = true;
  for (const std::string& word : words) {
    if (!fresh && line.size() + word.size() >= kWidth) {
      text += std::exchange(line, lead) + "\n";
      fresh = true;
    }
    line += std::exchange(fresh, false) ? word : " " + word;
  }
  return text + line + "\n";
}

// Some readers also end a line at U+2028 and U+2029, and so a comment.
std::string Comment(const std::string& first, const std::string& text, const std::string& lead) {
  std::string plain = Printable(text);
  for (const std::string_view ending : {"\u0085", "\u2028", "\u2029"}) {
    for (size_t at = 0; (at = plain.find(ending, at)) != std::string::npos;)
      plain.replace(at, ending.size(), " ");
  }
  return Wrap(first, Split(plain, " \n"), lead);
}

// Both leave out a key that has nothing.
std::string Key(const std::string& key, const std::string& value) {
  return value.empty() ? "" : Format("{}: {}\n", key, Value(value));
}

template <typename Items>
std::string List(const std::string& key, const Items& items) {
  Strings words;
  for (const std::string& item : items) words.push_back(Value(item) + ",");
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
  const std::string gpus = Key("      count", wanted.gpu_count()) +
                           Key("      compute_capability", wanted.compute_capability());
  return Section("requires", "Checked, never changed.",
                 (gpus.empty() ? "" : "    gpus:\n" + gpus) + Key("    driver", wanted.driver()));
}

std::string ToolkitsText(const v1::Stack& stack) {
  std::string text;
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    const bool exact = Version::Of(toolkit.release()).size() == 3;
    text += Key("    - version", exact ? toolkit.release() : toolkit.version());
    text += Key("      source", toolkit.source()) + AsFound(toolkit.as_found());
    text += Key("      path", toolkit.path()) + List("      components", toolkit.components());
    text += Format("      ldconfig: {}\n", toolkit.ldconfig());
  }
  text = Section("toolkits", "", text) + Key("  default_toolkit", stack.default_toolkit());
  if (!stack.libraries().empty())
    text += "\n  # These must load host-wide.\n" + List("  libraries", stack.libraries());
  std::string bridges;
  for (const v1::Headers& headers : stack.headers()) {
    bridges += Key("    - toolkit", headers.toolkit()) + List("      need", headers.need());
    bridges += Key("      via", Lower(v1::Headers::Via_Name(headers.via())));
    bridges += Key("      from", headers.from());
  }
  return text + Section("headers", "Linked by hand from one toolkit into another.", bridges);
}

std::string PythonText(const v1::Python& python, int number) {
  std::string text = Key("    - name", python.name()) + AsFound(python.as_found());
  text += Key("      path", python.path()) + Key("      version", python.version());
  text += Key("      interpreter", python.interpreter()) + Key("      cuda", python.cuda());
  text += List("      editable", python.editable()) + List("      imports", python.imports());
  if (python.wheels().empty()) return text;
  text += python.as_found() ? "      packages:\n" : Format("      packages: &pins{}\n", number);
  for (const v1::Wheel& wheel : python.wheels())
    text += Format("        - {}\n", Value(wheel.name() + "==" + wheel.version()));
  if (python.as_found()) return text;
  return text + "      # These versions win over what the packages ask of each other.\n" +
         Format("      overrides: *pins{}\n", number);
}

std::string ServiceText(const v1::Service& service) {
  std::string text = Key("    - unit", service.unit()) + AsFound(service.as_found());
  text += Key("      toolkit", service.toolkit()) + Key("      python", service.python());
  if (!service.has_ready()) return text;
  return text + "      ready:\n" + Key("        get", service.ready().url());
}

}  // namespace

std::string PlaybookText(const std::string& name, const std::string& about,
                         const LookAlikes& group) {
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
  text += "version: 1\n" + Key("name", name) + List("hosts", group.hosts);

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
