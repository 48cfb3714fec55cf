#include "agent/driver/secure_boot.h"

#include "agent/driver/programs.h"

namespace gpuform::agent {
namespace {

bool EnforcesSignatures(const Layout& layout) {
  const std::string lockdown = ReadTrimmed(layout.root + "/sys/kernel/security/lockdown");
  return ReadTrimmed(layout.root + "/sys/module/module/parameters/sig_enforce") == "Y" ||
         (!lockdown.empty() && !StrContains(lockdown, "[none]"));
}

// modinfo and mokutil break and pad a serial number differently.
std::string HexDigitsOf(const std::string& text) { return Lower(Join(Split(text, ": \t\n"), "")); }

}  // namespace

std::string WhySignatureIsRejected(const ModuleSignature& signature, const TrustedKeys& keys) {
  if (signature.signer.empty()) return "they are not signed";
  // DKMS gives every key that it makes the same name, so only the serial number tells them apart.
  std::string serial = HexDigitsOf(signature.key);
  serial.erase(0, serial.find_first_not_of('0'));
  const bool is_other_key = StrContains(keys.enrolled, signature.signer) &&
                            !StrContains(HexDigitsOf(keys.enrolled), serial);
  if (StrContains(keys.kernel, signature.signer) && !is_other_key) return "";
  return Format("their key, '{}', is not enrolled", Printable(signature.signer));
}

Status CheckModuleSignature(const Layout& layout, const ModuleSignature& signature) {
  if (!EnforcesSignatures(layout)) return OkStatus();
  const std::string why = WhySignatureIsRejected(
      signature,
      {.kernel = ReadTrimmed(layout.root + "/proc/keys"),
       .enrolled = RunSystemProgram(layout, {"mokutil", "--list-enrolled"}).value_or("")});
  if (why.empty()) return OkStatus();
  return Refused("Secure Boot would reject the driver's modules: {}", why)
      .Id(FindingId::kDriverSignature)
      .Fix(
          "Enrol the key that DKMS signs with: `mokutil --import /var/lib/dkms/mok.pub`, or on "
          "Ubuntu /var/lib/shim-signed/mok/MOK.der. That takes a reboot, with someone at the "
          "console. If that file does not exist yet, `dkms generate_mok` or a first `dkms build` "
          "makes it.");
}

}  // namespace gpuform::agent
