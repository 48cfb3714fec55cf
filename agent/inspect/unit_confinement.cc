#include "agent/inspect/unit_confinement.h"

#include <array>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The limit of a service that sets none, since systemd 249.
constexpr uint64_t kDefaultLockedMemory = 8 << 20;

struct ManagedFolderKind {
  const char* key;
  const char* base;
  const char* variable;
  // For a DynamicUser the folder is below BASE/private, and BASE has only a link to it.
  bool can_be_private;
};

constexpr auto kManagedFolders = std::to_array<ManagedFolderKind>({
    {"RuntimeDirectory", "/run", "RUNTIME_DIRECTORY", false},
    {"StateDirectory", "/var/lib", "STATE_DIRECTORY", true},
    {"CacheDirectory", "/var/cache", "CACHE_DIRECTORY", true},
    {"LogsDirectory", "/var/log", "LOGS_DIRECTORY", true},
    {"ConfigurationDirectory", "/etc", "CONFIGURATION_DIRECTORY", false},
});

// The bytes of a size such as "64M". Unset for "infinity".
std::optional<uint64_t> ParseUnitSize(const std::string& text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const auto number = ParseNumber(text.substr(0, digits));
  const size_t power = digits == text.size() ? 0 : std::string_view("KMGT").find(text[digits]) + 1;
  return number ? std::optional(*number << (10 * power)) : std::nullopt;
}

class ConfinementReader {
 public:
  ConfinementReader(const UnitLines& lines, UnitFile& file)
      : lines_(lines), file_(file), isolation_(*file.unit.mutable_isolation()) {}

  void Read() {
    file_.has_dynamic_user = IsOn("DynamicUser");
    file_.unit.set_private_tmp(file_.has_dynamic_user || !IsOff("PrivateTmp"));
    isolation_.set_has_private_tmp(file_.unit.private_tmp());
    ReadProtections();
    for (const ManagedFolderKind& kind : kManagedFolders) ReadManagedFolders(kind);
    ReadNetwork();
    ReadDevices();
    if (IsOn("MemoryDenyWriteExecute"))
      Note("MemoryDenyWriteExecute", *file_.unit.mutable_no_generated_code());
    const Strings limits = Split(Value("LimitMEMLOCK"), ":");
    if (const auto bytes = limits.empty() ? DefaultLockedMemory() : ParseUnitSize(limits[0]))
      file_.unit.set_locked_memory(*bytes);
    const Strings preparing = Split(
        "ExecStartPre LoadCredential LoadCredentialEncrypted SetCredential SetCredentialEncrypted "
        "ImportCredential BindPaths BindReadOnlyPaths PAMName",
        " ");
    file_.unit.set_has_preparation(Any(preparing, [&](auto& key) { return !Value(key).empty(); }));
  }

 private:
  const Assignment* Last(const std::string& key) const {
    const auto found = lines_.find(key);
    return found == lines_.end() || found->second.empty() ? nullptr : &found->second.back();
  }
  std::string Value(const std::string& key) const {
    const Assignment* line = Last(key);
    return line == nullptr ? "" : line->value;
  }
  bool IsOn(const std::string& key) const {
    return Contains(Strings{"yes", "true", "1", "on"}, Lower(Value(key)));
  }
  bool IsOff(const std::string& key) const {
    return Contains(Strings{"no", "false", "0", "off", ""}, Lower(Value(key)));
  }

  // The words of all lines with that key. A path loses the prefixes that make it optional.
  Strings Words(const std::string& key) const {
    Strings words;
    if (Last(key) == nullptr) return words;
    for (const Assignment& line : lines_.at(key)) {
      for (const std::string& word : SplitWords(line.value))
        words.push_back(word.substr(std::min(word.find_first_not_of("-+"), word.size())));
    }
    return words;
  }

  std::optional<uint64_t> DefaultLockedMemory() const {
    const Strings limits = Split(Value("DefaultLimitMEMLOCK"), ":");
    return limits.empty() ? kDefaultLockedMemory : ParseUnitSize(limits[0]);
  }

  void ReadProtections() {
    const std::string system = file_.has_dynamic_user ? "strict" : Value("ProtectSystem");
    if (system == "strict") isolation_.add_read_only("/");
    if (system == "full") isolation_.add_read_only("/etc");
    if (system == "full" || IsOn("ProtectSystem")) isolation_.add_read_only("/usr");
    for (const char* home : {"/home", "/root"}) {
      if (IsOn("ProtectHome")) isolation_.add_hidden(home);
      // ProtectSystem=strict leaves the homes to ProtectHome.
      if (!IsOff("ProtectHome") || file_.has_dynamic_user) {
        isolation_.add_read_only(home);
      } else if (system == "strict") {
        isolation_.add_writable(home);
      }
    }
    for (const auto& [key, paths] : {std::pair("ReadOnlyPaths", isolation_.mutable_read_only()),
                                     {"ReadWritePaths", isolation_.mutable_writable()},
                                     {"InaccessiblePaths", isolation_.mutable_hidden()}}) {
      for (const std::string& path : Words(key)) {
        if (path.starts_with('/')) *paths->Add() = "/" + Join(Split(path, "/"), "/");
      }
    }
  }

  void ReadManagedFolders(const ManagedFolderKind& kind) {
    Strings folders;
    for (const std::string& word : Words(kind.key)) {
      const std::string name = Join(Split(word.substr(0, word.find(':')), "/"), "/");
      if (!IsSafeRelativePath(name)) continue;
      const std::string& folder = folders.emplace_back(Format("{}/{}", kind.base, name));
      isolation_.add_made(folder);
      isolation_.add_writable(folder);
      if (file_.has_dynamic_user && kind.can_be_private)
        file_.unit.add_private_folders(Format("{}/private/{}", kind.base, name));
    }
    if (!folders.empty())
      Set(file_.environment, kind.variable, Join(folders, ":"), Last(kind.key)->origin);
  }

  void ReadNetwork() {
    const auto is_local = [](const std::string& address) {
      return address == "localhost" || address.starts_with("127.") || address.starts_with("::1");
    };
    const bool denies_all = Contains(Words("IPAddressDeny"), "any") &&
                            std::ranges::all_of(Words("IPAddressAllow"), is_local);
    if (!IsOn("PrivateNetwork") && !denies_all) return;
    Note(denies_all ? "IPAddressDeny" : "PrivateNetwork", *file_.unit.mutable_no_network());
  }

  void ReadDevices() {
    const auto is_gpu = [](const std::string& word) {
      return StrContains(word, "nvidia") || word == "char-*";
    };
    const bool is_closed = Contains(Strings{"closed", "strict"}, Value("DevicePolicy"));
    if (IsOn("PrivateDevices") && !Any(Words("BindPaths"), is_gpu)) {
      Note("PrivateDevices", *file_.unit.mutable_no_gpus());
    } else if (is_closed && !Any(Words("DeviceAllow"), is_gpu)) {
      Note("DevicePolicy", *file_.unit.mutable_no_gpus());
    }
  }

  // Records where `key`, which must have a line, is set.
  void Note(const std::string& key, facts::Setting& setting) const {
    setting.set_name(key);
    setting.set_origin(lines_.at(key).back().origin);
  }

  const UnitLines& lines_;
  UnitFile& file_;
  probe::Isolation& isolation_;
};

}  // namespace

void ReadConfinement(const UnitLines& lines, UnitFile& file) {
  ConfinementReader(lines, file).Read();
}

}  // namespace gpuform::agent
