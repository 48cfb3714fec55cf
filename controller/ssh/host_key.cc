#include "controller/ssh/host_key.h"

#include <libssh2.h>

#include "controller/ssh/known_hosts.h"
#include "controller/ssh/root_shell.h"

namespace gpuform::controller {
namespace {

Status HostKeyChangedError(const KnownHost& known, const PublicKey& key) {
  const KnownHost::Entry& old = known.keys[0];
  return Unavailable(
             "the host key of {} has changed: it shows {} {}, and {}:{} has {}. The host was "
             "reinstalled, or someone is intercepting the connection",
             known.name, key.Type(), key.Fingerprint(), old.file, old.line, old.key.Fingerprint())
      .Id(FindingId::kSshHostKeyChanged)
      .Fix("If you know why it changed: ssh-keygen -R {} -f {}", ShellQuote(known.name),
           ShellQuote(old.file));
}

}  // namespace

Status HandshakeAndVerifyHost(SshSession& session, bool accept_new, Prompter& prompter,
                              const std::function<void(const std::string&)>& say) {
  const SshTarget& target = session.target();
  const auto known = KnownHost::Find(target);
  if (!known.ok()) return Error(known.status()).Id(FindingId::kSshConfig);
  const auto& trusted_keys = known->keys.empty() ? known->portless_keys : known->keys;
  Strings types;
  for (const KnownHost::Entry& entry : trusted_keys) types.push_back(entry.key.Type());
  RETURN_IF_ERROR(session.Handshake(types));

  size_t size = 0;
  const char* blob = libssh2_session_hostkey(session.handle(), &size, nullptr);
  const PublicKey key = {std::string(blob, size)};
  for (const KnownHost::Entry& entry : known->revoked) {
    if (entry.key != key) continue;
    return Unavailable("the host key of {} is revoked, at {}:{}", known->name, entry.file,
                       entry.line)
        .Id(FindingId::kSshHostKeyRevoked)
        .Fix("Give the host a new key from its console. A revoked one may have been stolen.");
  }
  if (Any(trusted_keys, [&](const KnownHost::Entry& one) { return one.key == key; }))
    return OkStatus();
  if (!known->keys.empty()) return HostKeyChangedError(*known, key);

  const std::string shown = Format("{} {}", key.Type(), key.Fingerprint());
  const auto record = [&] {
    const Status recorded = known->Record(key, target);
    say(Format("{}: accepted the new host key {}{}", known->name, shown,
               recorded.ok() ? "" : " for this command only: " + MessageOf(recorded)));
  };
  if (prompter.TrustsKey(Format("The host key of {} is not known: {}", known->name, shown),
                         accept_new || target.strictness == "accept-new",
                         target.strictness == "ask" && !target.batch, record)) {
    return OkStatus();
  }
  return Unavailable("the host key of {} is not known: {}{}", known->name, shown,
                     known->has_authority ? ". libssh2 cannot check it by @cert-authority" : "")
      .Id(FindingId::kSshHostKeyUnknown)
      .Fix("If that is its key, add it to known_hosts or run again with --accept-new-host-keys.");
}

}  // namespace gpuform::controller
