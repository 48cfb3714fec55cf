#include "agent/host/secrets.h"

#include "absl/strings/str_replace.h"
#include "agent/host/safe_path.h"
#include "agent/host/systemd.h"
#include "common/folder.h"
#include "common/redaction.h"
#include "common/url.h"

namespace gpuform::agent {
namespace {

// A shorter value, such as "false", would be found in every line.
constexpr size_t kMinSecretLength = 6;
// A value counts as a secret from this length on, even if its name does not suggest one.
constexpr size_t kMinUnnamedSecretLength = 12;
constexpr size_t kMaxSecretsFileBytes = 1 << 20;

// Splits a list as `systemctl show` quotes it, which is also close to how a shell reads a line.
Strings QuotedWords(std::string_view text) {
  Strings words(1);
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\' && quote != '\'' && at + 1 < text.size()) {
      words.back() += text[++at] == 'n' ? '\n' : text[at];
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (quote != 0 && c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == ' ' || c == '\t' || c == ';')) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

// Whether the word, in lower case, announces that a secret follows.
bool IsSecretLabel(const std::string& word) {
  const Strings endings = {"key",    "_token",   "-token", "?token",       "&token",
                           "secret", "password", "bearer", "authorization"};
  return word == "token" || Any(endings, [&](auto& ending) { return word.ends_with(ending); });
}

// Whether a word that follows such a label is the secret itself, and not punctuation or the scheme
// of an Authorization header.
bool CanBeSecretValue(const std::string& word, const std::string& lower) {
  return IsWord(word.substr(0, 1), "$/+-_.") && lower != "bearer" && lower != "basic";
}

}  // namespace

std::string HideSecrets(const std::string& original) {
  const std::string text = RedactUrlsIn(original);
  std::string shown;
  // The last word was a label, so the next value is a secret. In a [list], every value is.
  bool expects_secret = false;
  bool in_list = false;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of(" ,='\"(){}", at), text.size());
    const std::string word = text.substr(at, end - at);
    const std::string lower = Lower(word.substr(0, word.find(':')));
    const bool is_label = IsSecretLabel(lower);
    const bool is_secret = expects_secret && CanBeSecretValue(word, lower);
    if (is_secret) {
      shown += "(hidden)";
    } else if (StrContains(word, "://")) {
      shown += RedactUrl(word);
    } else {
      // Of "token:abc", only the label and the colon are shown.
      shown += is_label ? word.substr(0, lower.size() + 1) : word;
    }
    const bool still_expects = expects_secret && !StrContains(word, "]");
    in_list = still_expects && (in_list || StrContains(word, "["));
    expects_secret = is_secret ? in_list : still_expects || is_label;
    shown += text.substr(end, 1);
    at = end + 1;
  }
  return shown;
}

void UnitSecrets::Add(std::string_view value) {
  // The journal stores each line separately, so a value of several lines is never found whole.
  for (const std::string& line : Split(value, "\r\n")) {
    if (Trim(line).size() >= kMinSecretLength) values_.emplace(Trim(line));
  }
}

void UnitSecrets::AddLogin(const std::string& url) {
  const size_t start = url.find("://") + 3;
  if (const size_t at = url.rfind('@'); at != std::string::npos && at > start) {
    const std::string login = url.substr(start, at - start);
    Add(login.substr(login.find(':') + 1));
  }
  for (const std::string& pair : Split(url.substr(std::min(url.find('?'), url.size())), "?&"))
    Add(pair.substr(pair.find('=') + 1));
}

void UnitSecrets::AddVariable(const std::string& name, const std::string& value) {
  const bool is_url = StrContains(value, "://");
  if (is_url) AddLogin(value);
  // These must stay readable, since the doctor's findings are about them.
  const bool is_plain = is_url || value.starts_with('/') || StrContains(value, " ") ||
                        name.starts_with("CUDA_") || name.starts_with("NCCL_");
  if (SuggestsSecret(name)) {
    // The path of a file that holds a secret is not itself one.
    const bool names_file = value.starts_with('/') && Exists(value);
    if (!names_file) Add(value);
  } else if (!is_plain && value.size() >= kMinUnnamedSecretLength) {
    Add(value);
  }
}

void UnitSecrets::AddAssignment(std::string_view line) {
  const size_t equals = line.find('=');
  if (equals != std::string_view::npos)
    AddVariable(std::string(line.substr(0, equals)), std::string(line.substr(equals + 1)));
}

void UnitSecrets::AddProcess(uint32_t pid) {
  const std::string variables = ReadFile(Format("/proc/{}/environ", pid)).value_or("");
  for (const std::string& one : Split(variables, {"\0", 1})) AddAssignment(one);
}

void UnitSecrets::AddRequest(const v1::Service::Request& request) {
  if (!request.url().empty()) AddLogin(request.url());
  if (request.headers_file().empty()) return;
  for (const std::string& line :
       Split(ReadFileSafely(request.headers_file(), kMaxSecretsFileBytes).value_or(""), "\r\n")) {
    // Add the last word, for "Bearer x", and also the whole value, which may contain spaces.
    const std::string_view value = Trim(std::string_view(line).substr(line.find(':') + 1));
    Add(value.substr(value.rfind(' ') + 1));
    Add(value);
  }
}

void UnitSecrets::AddFile(const std::string& path, bool only_if_script) {
  const std::string text = ReadFileSafely(path, kMaxSecretsFileBytes).value_or("");
  if (only_if_script && !text.starts_with("#!") && !path.ends_with(".sh")) return;
  for (const std::string& line : Split(text, "\r\n")) {
    // In a file of variables a value needs no quotes around its spaces.
    if (!only_if_script) AddAssignment(line);
    for (const std::string& word : QuotedWords(line)) AddAssignment(word);
  }
  if (only_if_script) AddContainerFiles(text);
}

// A container's variables are not those of the unit's process, which is only the engine's client.
void UnitSecrets::AddContainerFiles(const std::string& command) {
  const Strings words = Split(command, " =\"'\t\n");
  const bool runs_compose = Any(words, [](auto& word) { return word.ends_with("compose"); });
  Strings compose_files = runs_compose ? Glob(folder_ + "/*compose*.y*ml") : Strings();
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string path = words[i].starts_with('/') ? words[i] : folder_ + "/" + words[i];
    if (words[i - 1] == "--env-file") AddFile(path, false);
    if (runs_compose && (words[i - 1] == "-f" || words[i - 1] == "--file"))
      compose_files.push_back(path);
  }
  for (const std::string& file : compose_files) {
    for (const char* pattern : {"/.env", "/*.env"}) {
      for (const std::string& variables : Glob(Parent(file) + pattern)) AddFile(variables, false);
    }
    // A variable there is `- NAME=value` or `NAME: value`. YAML's own keys are in lower case.
    for (const std::string& line :
         Split(ReadFileSafely(file, kMaxSecretsFileBytes).value_or(""), "\r\n")) {
      Strings parts = Split(line, " \"'=");
      std::erase(parts, "-");
      if (parts.size() > 1 && Lower(parts[0]) != parts[0])
        AddVariable(parts[0].substr(0, parts[0].find(':')), parts[1]);
    }
  }
}

void UnitSecrets::ReadUnit() {
  const auto shown =
      Systemctl({"show", "-p", "Environment,EnvironmentFiles,ExecStart,MainPID,WorkingDirectory",
                 "--", unit_});
  Strings commands;
  for (const std::string& line : Split(shown.value_or(""), "\n")) {
    const std::string key = line.substr(0, line.find('='));
    const std::string value = line.substr(line.find('=') + 1);
    if (key == "MainPID") AddProcess(static_cast<uint32_t>(ParseNumber(value).value_or(0)));
    if (key == "EnvironmentFiles") {
      for (const std::string& file : Glob(value.substr(0, value.rfind(" (")))) AddFile(file, false);
    }
    if (key == "Environment") {
      for (const std::string& word : QuotedWords(value)) AddAssignment(word);
    }
    if (key == "WorkingDirectory") folder_ = value.substr(std::min(value.find('/'), value.size()));
    if (key == "ExecStart") commands.push_back(value);
  }
  for (const std::string& command : commands) AddCommand(command);
  if (read_more_) read_more_(*this);
}

void UnitSecrets::AddCommand(const std::string& command) {
  for (const std::string& word : Split(command, " =")) {
    if (word.starts_with('/')) AddFile(word, true);
  }
  AddContainerFiles(command);
  AddArguments({command});
}

void UnitSecrets::AddArguments(const Strings& arguments) {
  const Strings words = Split(Join(arguments, " "), " =");
  for (size_t i = 1; i < words.size(); ++i) {
    if (SuggestsSecret(words[i - 1])) AddVariable(words[i - 1], words[i]);
  }
}

std::string UnitSecrets::Hide(const std::string& text) {
  if (text.empty()) return text;
  if (!unit_.empty() && !std::exchange(has_read_unit_, true)) ReadUnit();
  // The placeholder is one word, so that HideSecrets takes it for the value that it replaces.
  constexpr char kPlaceholder[] = "-hidden-";
  std::vector<std::pair<absl::string_view, absl::string_view>> replacements;
  for (const std::string& value : values_) replacements.emplace_back(value, kPlaceholder);
  return absl::StrReplaceAll(HideSecrets(absl::StrReplaceAll(text, replacements)),
                             {{kPlaceholder, "(hidden)"}});
}

}  // namespace gpuform::agent
