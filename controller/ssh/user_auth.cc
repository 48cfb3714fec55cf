#include "controller/ssh/user_auth.h"

#include <libssh2.h>

#include <cstring>

#include "common/folder.h"
#include "controller/ssh/known_hosts.h"

namespace gpuform::controller {
namespace {

struct KeyFile {
  std::string path;
  // Empty where only the passphrase would tell.
  PublicKey key;
  bool has_private = false;
  bool encrypted = false;
};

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

class Login {
 public:
  Login(SshSession& session, Questions& questions)
      : session_(session),
        ssh_(session.handle()),
        target_(session.target()),
        user_(target_.user.c_str()),
        user_size_(static_cast<unsigned>(target_.user.size())),
        questions_(questions) {}

  Status Run() {
    if (StrContains(Methods(), "publickey") && target_.keys) TryKeys();
    if (!Over() && target_.passwords) TryPassword();
    if (libssh2_userauth_authenticated(ssh_) != 0) return OkStatus();
    const std::string failed = Format("cannot log in to {} as {}", target_.Where(), target_.user);
    if (session_.broken()) {
      Status lost = session_.Explain(last_result_, failed);
      if (!StrContains(MessageOf(lost), "Too many")) return lost;
      return Error(lost)
          .Id("ssh.login")
          .Fix("Name the key, and set IdentitiesOnly in ~/.ssh/config.");
    }
    if (old_rsa_) {
      return Unavailable("{}: libssh2 {} signs with an RSA key only by SHA-1, which sshd refuses",
                         failed, libssh2_version(0))
          .Id("ssh.library")
          .Fix("Use an Ed25519 or ECDSA key, or {}.", kNewerLibssh2);
    }
    if (notes_.empty()) notes_.push_back(Format("it takes {}, and no key was found", methods_));
    return Unavailable("{}: {}", failed, Join(notes_, "; ")).Id("ssh.login").Fix("{}", fix_);
  }

 private:
  bool Over() const { return libssh2_userauth_authenticated(ssh_) != 0 || session_.broken(); }
  int Await(const std::function<int()>& call) { return last_result_ = session_.Await(call); }

  const std::string& Methods() {
    Await([&] {
      const char* list = libssh2_userauth_list(ssh_, user_, user_size_);
      if (list != nullptr) methods_ = Printable(list);
      return list != nullptr || Over() ? 0 : libssh2_session_last_errno(ssh_);
    });
    return methods_;
  }

  void NoteRefusal(const PublicKey& key, const std::string& name) {
    old_rsa_ |= HasOldLibssh2() && key.Type() == "ssh-rsa";
    notes_.push_back(Format("it does not accept {}", name));
    refused_.push_back(key);
  }

  // A host allows few tries, so the keys that were named go first; and those that need a
  // passphrase go last.
  void TryKeys() {
    std::vector<KeyFile> files;
    for (const std::string& path : target_.identities) {
      const auto file = ReadKeyFile(path);
      if (file.ok()) files.push_back(*file);
      if (!file.ok() && (Exists(path) || !target_.usual_identities)) {
        notes_.push_back(MessageOf(file.status()));
      }
    }
    const std::unique_ptr<LIBSSH2_AGENT, void (*)(LIBSSH2_AGENT*)> agent(libssh2_agent_init(ssh_),
                                                                         libssh2_agent_free);
    if (!target_.agent_socket.empty()) {
      libssh2_agent_set_identity_path(agent.get(), target_.agent_socket.c_str());
      if (libssh2_agent_connect(agent.get()) != 0 ||
          libssh2_agent_list_identities(agent.get()) != 0) {
        notes_.push_back(Format("no ssh-agent answers at {}", target_.agent_socket));
      }
    }
    std::vector<PublicKey> named_keys;
    for (const KeyFile& file : files) named_keys.push_back(file.key);
    Strings certificates = target_.certificates;
    for (const std::string& path : target_.identities) certificates.push_back(path + "-cert.pub");
    for (const std::string& path : certificates)
      named_keys.push_back(PublicKey::FromLine(ReadFile(path).value_or("")));
    const auto try_agent = [&](bool named) {
      for (libssh2_agent_publickey* one = nullptr;
           !Over() && libssh2_agent_get_identity(agent.get(), &one, one) == 0;) {
        const PublicKey key = {{reinterpret_cast<char*>(one->blob), one->blob_len}};
        if (Contains(named_keys, key) != named) continue;
        const int result = Await([&] { return libssh2_agent_userauth(agent.get(), user_, one); });
        if (result != 0) NoteRefusal(key, Format("ssh-agent's key {}", key.Fingerprint()));
      }
    };
    const auto try_files = [&](bool encrypted) {
      for (const KeyFile& file : files) {
        if (file.has_private && file.encrypted == encrypted) TryFile(file);
      }
    };
    try_agent(true);
    if (!target_.usual_identities) try_files(false);
    if (!target_.identities_only) try_agent(false);
    if (target_.usual_identities) try_files(false);
    try_files(true);
  }

  // Asks the host without signing, so that no passphrase is asked for in vain.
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
      if (!key.blob.empty() && !Over()) Offer(file, key, path);
    }
    if (!Over() && (file.key.blob.empty() || !Contains(refused_, file.key)))
      Offer(file, file.key, "");
  }

  void Offer(const KeyFile& file, const PublicKey& key, const std::string& certificate) {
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
    const auto answer = questions_.Try({file.path, "", Format("Passphrase for {}: ", file.path),
                                        kPassphraseVariable, !target_.batch},
                                       sign);
    if (*answer == Questions::Answer::kAccepted) return;
    notes_.push_back(*answer == Questions::Answer::kWrong
                         ? Format("the passphrase for {} is wrong", file.path)
                         : Format("{} needs a passphrase, and none was given", file.path));
    fix_ = Format("Add the key to ssh-agent, run at a terminal, or set {}.", kPassphraseVariable);
  }

  void TryPassword() {
    const bool plain = StrContains(Methods(), "password");
    if (Over() || (!plain && !StrContains(methods_, "keyboard-interactive"))) return;
    const auto answer =
        questions_.Try({"password of " + target_.user, target_.Where(),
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
    if (answer.ok() && *answer == Questions::Answer::kWrong) {
      notes_.emplace_back("it does not accept the password");
    }
  }

  SshSession& session_;
  LIBSSH2_SESSION* const ssh_;
  const SshTarget& target_;
  const char* const user_;
  const unsigned user_size_;
  Questions& questions_;
  std::string methods_;
  int last_result_ = 0;
  std::vector<PublicKey> refused_;
  bool old_rsa_ = false;
  Strings notes_;
  std::string fix_ = "Check `user` and `identity` in the inventory, and ~/.ssh/config.";
};

}  // namespace

Status Authenticate(SshSession& session, Questions& questions) {
  return Login(session, questions).Run();
}

}  // namespace gpuform::controller
