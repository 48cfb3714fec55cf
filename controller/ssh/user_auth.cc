#include "controller/ssh/user_auth.h"

#include <libssh2.h>

#include <cstring>

#include "common/folder.h"
#include "controller/ssh/known_hosts.h"

namespace gpuform::controller {
namespace {

struct KeyFile {
  std::string path;
  // Empty if the public key is not known without the passphrase.
  PublicKey key;
  bool has_private = false;
  bool encrypted = false;
};

// Reads the unencrypted part of a key file. libssh2 has no call that gives a file's public key.
StatusOr<KeyFile> ReadKeyFile(const std::string& path) {
  constexpr std::string_view kBegin = "-----BEGIN OPENSSH PRIVATE KEY-----";
  constexpr size_t kMagicBytes = sizeof "openssh-key-v1";
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, 1 << 20));
  KeyFile file = {path, PublicKey::FromLine(text), StrContains(text, "PRIVATE KEY-----"),
                  StrContains(text, "ENCRYPTED")};
  if (const size_t at = text.find(kBegin); at != std::string::npos) {
    const size_t start = at + kBegin.size();
    const std::string body = FromBase64(text.substr(start, text.find('-', start) - start));
    std::string_view rest = std::string_view(body).substr(std::min(kMagicBytes, body.size()));
    file.encrypted = TakeString(rest) != "none";
    TakeString(rest);                                      // How the passphrase is stretched,
    TakeString(rest);                                      // with what salt,
    rest.remove_prefix(std::min<size_t>(4, rest.size()));  // and the number of keys.
    file.key.blob = TakeString(rest);
    if (file.key.blob.empty()) return Invalid("{} is damaged", path);
  }
  if (file.key.blob.empty()) file.key = PublicKey::FromLine(ReadFile(path + ".pub").value_or(""));
  if (!file.has_private && file.key.blob.empty()) return Invalid("{} is not an SSH key", path);
  return file;
}

// libssh2's callback for keyboard-interactive. It answers only a single prompt for a password.
void GivePassword(const char* /*name*/, int /*name_size*/, const char* /*help*/, int /*help_size*/,
                  int count, const LIBSSH2_USERAUTH_KBDINT_PROMPT* prompts,
                  LIBSSH2_USERAUTH_KBDINT_RESPONSE* answers, void** session) {
  if (count != 1) return;
  const std::string_view prompt(reinterpret_cast<const char*>(prompts[0].text), prompts[0].length);
  if (!StrContains(Lower(prompt), "password")) return;
  const std::string password = std::exchange(static_cast<SshSession*>(*session)->password, "");
  answers[0].text = strdup(password.c_str());
  answers[0].length = static_cast<unsigned>(password.size());
}

// Tries each way to log in, and keeps a note on each failure for the error.
class Authenticator {
 public:
  Authenticator(SshSession& session, Prompter& prompter)
      : session_(session),
        ssh_(session.handle()),
        target_(session.target()),
        user_(target_.user.c_str()),
        user_size_(static_cast<unsigned>(target_.user.size())),
        prompter_(prompter) {}

  Status Run() {
    if (StrContains(Methods(), "publickey") && target_.keys) TryKeys();
    if (!IsFinished() && target_.passwords) TryPassword();
    if (libssh2_userauth_authenticated(ssh_) != 0) return OkStatus();
    const std::string failed = Format("cannot log in to {} as {}", target_.Where(), target_.user);
    if (session_.broken()) {
      Status lost = session_.ErrorFor(last_result_, failed);
      if (!session_.exceeded_auth_tries()) return lost;
      return Error(lost)
          .Id(FindingId::kSshLogin)
          .Fix("Name the key, and set IdentitiesOnly in ~/.ssh/config.");
    }
    if (notes_.empty()) notes_.push_back(Format("it takes {}, and no key was found", methods_));
    return Unavailable("{}: {}", failed, Join(notes_, "; "))
        .Id(FindingId::kSshLogin)
        .Fix("{}", fix_);
  }

 private:
  bool IsFinished() const { return libssh2_userauth_authenticated(ssh_) != 0 || session_.broken(); }
  int Await(const std::function<int()>& call) { return last_result_ = session_.Await(call); }

  const std::string& Methods() {
    Await([&] {
      const char* list = libssh2_userauth_list(ssh_, user_, user_size_);
      if (list != nullptr) methods_ = Printable(list);
      return list != nullptr || IsFinished() ? 0 : libssh2_session_last_errno(ssh_);
    });
    return methods_;
  }

  void NoteRefusal(const PublicKey& key, const std::string& name) {
    notes_.push_back(Format("it does not accept {}", name));
    refused_.push_back(key);
  }

  // Reads the key files. One that was named, or exists, and cannot be used gets a note.
  std::vector<KeyFile> ReadKeyFiles() {
    std::vector<KeyFile> files;
    for (const std::string& path : target_.identities) {
      const auto file = ReadKeyFile(path);
      if (file.ok()) {
        files.push_back(*file);
      } else if (Exists(path) || !target_.default_identities) {
        notes_.push_back(MessageOf(file.status()));
      }
    }
    return files;
  }

  // The public keys and certificates that the configuration names, by default or explicitly.
  std::vector<PublicKey> NamedKeys(const std::vector<KeyFile>& files) const {
    std::vector<PublicKey> keys;
    for (const KeyFile& file : files) keys.push_back(file.key);
    Strings certificates = target_.certificates;
    for (const std::string& path : target_.identities) certificates.push_back(path + "-cert.pub");
    for (const std::string& path : certificates) {
      keys.push_back(PublicKey::FromLine(ReadFile(path).value_or("")));
    }
    return keys;
  }

  void ConnectToAgent(LIBSSH2_AGENT* agent) {
    if (target_.agent_socket.empty()) return;
    libssh2_agent_set_identity_path(agent, target_.agent_socket.c_str());
    if (libssh2_agent_connect(agent) != 0 || libssh2_agent_list_identities(agent) != 0) {
      notes_.push_back(Format("no ssh-agent answers at {}", target_.agent_socket));
    }
  }

  // Tries ssh-agent's keys: those among `named_keys` if `named`, else the others.
  void TryAgentKeys(LIBSSH2_AGENT* agent, const std::vector<PublicKey>& named_keys, bool named) {
    for (libssh2_agent_publickey* one = nullptr;
         !IsFinished() && libssh2_agent_get_identity(agent, &one, one) == 0;) {
      const PublicKey key = {{reinterpret_cast<char*>(one->blob), one->blob_len}};
      if (Contains(named_keys, key) != named) continue;
      const int result = Await([&] { return libssh2_agent_userauth(agent, user_, one); });
      if (result != 0) NoteRefusal(key, Format("ssh-agent's key {}", key.Fingerprint()));
    }
  }

  void TryKeyFiles(const std::vector<KeyFile>& files, bool encrypted) {
    for (const KeyFile& file : files) {
      if (file.has_private && file.encrypted == encrypted) TryFile(file);
    }
  }

  // A host allows few tries, so the keys that were named go first. Those that need a passphrase go
  // last.
  void TryKeys() {
    const std::vector<KeyFile> files = ReadKeyFiles();
    const std::unique_ptr<LIBSSH2_AGENT, void (*)(LIBSSH2_AGENT*)> agent(libssh2_agent_init(ssh_),
                                                                         libssh2_agent_free);
    ConnectToAgent(agent.get());
    const std::vector<PublicKey> named_keys = NamedKeys(files);
    TryAgentKeys(agent.get(), named_keys, /*named=*/true);
    if (!target_.default_identities) TryKeyFiles(files, /*encrypted=*/false);
    if (!target_.identities_only) TryAgentKeys(agent.get(), named_keys, /*named=*/false);
    if (target_.default_identities) TryKeyFiles(files, /*encrypted=*/false);
    TryKeyFiles(files, /*encrypted=*/true);
  }

  // Asks whether the host would accept `key`, without signing, so that no passphrase is asked for
  // in vain.
  bool WouldAccept(const PublicKey& key) {
    bool asked_to_sign = false;
    void* flag = &asked_to_sign;
    Await([&] {
      return libssh2_userauth_publickey(
          ssh_, user_, reinterpret_cast<const unsigned char*>(key.blob.data()), key.blob.size(),
          [](LIBSSH2_SESSION*, unsigned char**, size_t*, const unsigned char*, size_t,
             void** seen) {
            *static_cast<bool*>(*seen) = true;
            return -1;
          },
          &flag);
    });
    return asked_to_sign;
  }

  void TryFile(const KeyFile& file) {
    Strings certificates = target_.certificates;
    AddOnce(certificates, file.path + "-cert.pub");
    for (const std::string& path : certificates) {
      const PublicKey key = PublicKey::FromLine(ReadFile(path).value_or(""));
      if (!key.blob.empty() && !IsFinished()) OfferKey(file, key, path);
    }
    if (!IsFinished() && (file.key.blob.empty() || !Contains(refused_, file.key)))
      OfferKey(file, file.key, "");
  }

  void OfferKey(const KeyFile& file, const PublicKey& key, const std::string& certificate) {
    const std::string& name = certificate.empty() ? file.path : certificate;
    // False if the key could not be read.
    const auto sign = [&](const std::string& passphrase) {
      const int result = Await([&] {
        return libssh2_userauth_publickey_fromfile_ex(
            ssh_, user_, user_size_, certificate.empty() ? nullptr : certificate.c_str(),
            file.path.c_str(), passphrase.c_str());
      });
      char* message = nullptr;
      libssh2_session_last_error(ssh_, &message, nullptr, 0);
      if (result == LIBSSH2_ERROR_FILE || result == LIBSSH2_ERROR_KEYFILE_AUTH_FAILED ||
          (result != 0 && StrContains(message, "Callback"))) {
        return false;
      }
      if (result != 0) NoteRefusal(key, name);
      return true;
    };
    if (!file.encrypted) {
      if (!sign(""))
        notes_.push_back(Format("libssh2 cannot use {}, but can through ssh-agent", name));
      return;
    }
    if (!key.blob.empty() && !WouldAccept(key)) return NoteRefusal(key, name);
    const auto answer =
        prompter_.TrySecrets({file.path, "", Format("Passphrase for {}: ", file.path),
                              kPassphraseVariable, !target_.batch},
                             sign);
    if (*answer == Prompter::Answer::kAccepted) return;
    notes_.push_back(*answer == Prompter::Answer::kWrong
                         ? Format("the passphrase for {} is wrong", file.path)
                         : Format("{} needs a passphrase, and none was given", file.path));
    fix_ = Format("Add the key to ssh-agent, run at a terminal, or set {}.", kPassphraseVariable);
  }

  void TryPassword() {
    const bool plain = StrContains(Methods(), "password");
    if (IsFinished() || (!plain && !StrContains(methods_, "keyboard-interactive"))) return;
    const auto answer =
        prompter_.TrySecrets({"password of " + target_.user, target_.Where(),
                              Format("SSH password of {} on {}: ", target_.user, target_.Where()),
                              kPasswordVariable, !target_.batch},
                             [&](const std::string& password) -> StatusOr<bool> {
                               if (!plain) session_.password = password;
                               const int result = Await([&] {
                                 return plain ? libssh2_userauth_password_ex(
                                                    ssh_, user_, user_size_, password.c_str(),
                                                    static_cast<unsigned>(password.size()), nullptr)
                                              : libssh2_userauth_keyboard_interactive_ex(
                                                    ssh_, user_, user_size_, GivePassword);
                               });
                               if (session_.broken()) return Unavailable("the connection was lost");
                               return result == 0;
                             });
    if (answer.ok() && *answer == Prompter::Answer::kWrong) {
      notes_.emplace_back("it does not accept the password");
    }
  }

  SshSession& session_;
  LIBSSH2_SESSION* const ssh_;
  const SshTarget& target_;
  const char* const user_;
  const unsigned user_size_;
  Prompter& prompter_;
  std::string methods_;
  int last_result_ = 0;
  std::vector<PublicKey> refused_;
  Strings notes_;
  std::string fix_ = "Check `user` and `identity` in the inventory, and ~/.ssh/config.";
};

}  // namespace

Status Authenticate(SshSession& session, Prompter& prompter) {
  return Authenticator(session, prompter).Run();
}

}  // namespace gpuform::controller
