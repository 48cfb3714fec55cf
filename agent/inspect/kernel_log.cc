#include "agent/inspect/kernel_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "common/file.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

constexpr char kKernelLogDevice[] = "/dev/kmsg";
// A kernel that logs faster than this reads must not keep it reading for ever.
constexpr size_t kMaxKernelLogBytes = 64 << 20;
constexpr size_t kMaxXidText = 200;
constexpr uint32_t kFallenOffTheBus = 79;

// By the immediate action in NVIDIA's Xid catalogue. Of the codes for which that is to restart the
// application, these are the ones that a program can cause, and the contained memory error.
constexpr auto kApplicationXids = std::to_array<uint32_t>({8, 11, 13, 25, 31, 32, 68, 69, 94});
constexpr auto kNoticeXids =
    std::to_array<uint32_t>({43, 45, 63, 92, 93, 106, 107, 121, 137, 162, 163, 164, 165});
constexpr auto kResetXids = std::to_array<uint32_t>(
    {46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158});

// NVLink 5 and the NVSwitches say in each message whether its error is fatal.
bool SaysNonFatal(std::string_view text) {
  const std::string lower = Lower(text);
  return StrContains(lower, "nonfatal") || StrContains(lower, "non-fatal");
}

// Xid 154 names the recovery action: "... changed from 0x0 (None) to 0x1 (GPU Reset Required)".
v1::Xid::Class ClassOfRecoveryAction(std::string_view text) {
  if (StrContains(text, " to 0x0 ")) return v1::Xid::NOTICE;
  const bool reboots = StrContains(text, " to 0x2 ") || StrContains(text, " to 0x7 ");
  return reboots ? v1::Xid::REBOOT : v1::Xid::RESET;
}

v1::Xid::Class ClassOfXid(uint32_t code, std::string_view text) {
  if (code == kFallenOffTheBus) return v1::Xid::REBOOT;
  if (code == 154) return ClassOfRecoveryAction(text);
  if (code >= 144 && code <= 150) return SaysNonFatal(text) ? v1::Xid::NOTICE : v1::Xid::RESET;
  if (Contains(kApplicationXids, code)) return v1::Xid::APPLICATION;
  if (Contains(kNoticeXids, code)) return v1::Xid::NOTICE;
  return Contains(kResetXids, code) ? v1::Xid::RESET : v1::Xid::OTHER;
}

// What follows the first `marker` in `text`.
std::optional<std::string_view> TextAfter(std::string_view text, std::string_view marker) {
  const size_t start = text.find(marker);
  if (start == std::string::npos) return std::nullopt;
  return text.substr(start + marker.size());
}

// The bus id that `text` starts with. An Xid leaves out the PCI function, and may add a MIG
// instance: "0000:17:00 GPU-I:05".
std::string LeadingBusId(std::string_view text) {
  if (text.starts_with("PCI:")) text.remove_prefix(4);
  const Strings parts = Split(text.substr(0, text.find_first_of(" .)")), ":");
  const bool is_bus_id = parts.size() == 3 && IsWord(Join(parts, ""), "");
  return is_bus_id ? Lower(Join(parts, ":")) + ".0" : "";
}

// `rest` follows "Xid (", as in "PCI:0000:17:00): 79, GPU has fallen off the bus."
std::optional<v1::Xid> ParseXid(std::string_view rest, bool from_switch) {
  const std::string_view report = TextAfter(rest, "): ").value_or("");
  const std::optional<uint64_t> code = ParseNumber(report.substr(0, report.find(',')));
  const std::string_view text = Trim(TextAfter(report, ",").value_or(""));
  v1::Xid xid;
  xid.set_bus_id(LeadingBusId(rest));
  if (!code || xid.bus_id().empty()) return std::nullopt;
  xid.set_code(*code);
  xid.set_from_switch(from_switch);
  xid.set_text(Printable(text.substr(0, kMaxXidText)));
  if (!from_switch) {
    xid.set_error_class(ClassOfXid(xid.code(), text));
  } else if (SaysNonFatal(text)) {
    xid.set_error_class(v1::Xid::NOTICE);
  } else if (text.starts_with("Fatal")) {
    xid.set_error_class(v1::Xid::RESET);
  } else {
    // The lines after an SXid's first one only give its registers.
    return std::nullopt;
  }
  return xid;
}

std::optional<v1::Xid> XidInMessage(std::string_view message) {
  if (const auto rest = TextAfter(message, "NVRM: Xid (")) return ParseXid(*rest, false);
  if (const auto rest = TextAfter(message, ": SXid (")) return ParseXid(*rest, true);
  // The driver also says this without an Xid, of a GPU that was gone when it came to start it.
  if (!StrContains(message, "NVRM: ") || !StrContains(message, "fallen off the bus"))
    return std::nullopt;
  const std::string bus_id = LeadingBusId(TextAfter(message, " GPU ").value_or(""));
  return ParseXid(Format("{}): {}, GPU has fallen off the bus.", bus_id, kFallenOffTheBus), false);
}

void CountXid(v1::Xid xid, probe::KernelLog& log) {
  const auto known = std::ranges::find_if(*log.mutable_xids(), [&](const v1::Xid& one) {
    return one.bus_id() == xid.bus_id() && one.code() == xid.code() &&
           one.error_class() == xid.error_class();
  });
  const bool is_new = known == log.mutable_xids()->end();
  xid.set_count(is_new ? 1 : known->count() + 1);
  (is_new ? *log.add_xids() : *known) = std::move(xid);
}

StatusOr<std::string> ReadKernelRecords() {
  ASSIGN_OR_RETURN(const Fd device, OpenFile(kKernelLogDevice, O_RDONLY | O_NONBLOCK));
  std::string records;
  // Each read gives one record, and fails unless that fits.
  std::array<char, 8192> record{};
  while (records.size() < kMaxKernelLogBytes) {
    const ssize_t size = read(device.get(), record.data(), record.size());
    // EPIPE says that the next record was overwritten. The read after it goes on from the oldest.
    if (size < 0 && (errno == EPIPE || errno == EINTR)) continue;
    if (size == 0 || (size < 0 && errno == EAGAIN)) break;
    if (size < 0) return SystemError("cannot read {}", kKernelLogDevice);
    records.append(record.data(), size);
  }
  return records;
}

// Unset for the indented lines of the form KEY=value with which a record may go on.
std::optional<uint64_t> SequenceOf(std::string_view record) {
  if (record.starts_with(' ')) return std::nullopt;
  const std::string_view numbers = TextAfter(record, ",").value_or("");
  return ParseNumber(numbers.substr(0, numbers.find(',')));
}

}  // namespace

Strings DriverMessagesIn(std::string_view records, uint64_t after) {
  Strings messages;
  for (const std::string& record : Split(records, "\n")) {
    const std::string_view message = TextAfter(record, ";").value_or("");
    const bool is_about_driver = message.starts_with("NVRM: ") || message.starts_with("nvidia") ||
                                 StrContains(message, "Loading of");
    if (SequenceOf(record).value_or(0) > after && is_about_driver)
      AddOnce(messages, Printable(message.substr(0, message.find("\\x0a"))));
  }
  return messages;
}

Strings ReadDriverMessages(uint64_t after) {
  return DriverMessagesIn(ReadKernelRecords().value_or(""), after);
}

probe::KernelLog ParseKernelLog(std::string_view records) {
  probe::KernelLog log;
  log.set_result(v1::Check::PASS);
  for (const std::string& record : Split(records, "\n")) {
    const std::optional<uint64_t> sequence = SequenceOf(record);
    if (!sequence) continue;
    log.set_last_sequence(*sequence);
    const std::string_view message = TextAfter(record, ";").value_or("");
    // The driver's first words as it is loaded. Its banner comes only after it has probed the GPUs.
    if (StrContains(message, "Nvlink Core is being initialized")) {
      log.clear_xids();
      log.clear_failed_starts();
    }
    if (message.starts_with("NVRM: ") && StrContains(message, "RmInitAdapter failed")) {
      const std::string bus_id = LeadingBusId(TextAfter(message, " GPU ").value_or(""));
      if (!Contains(log.failed_starts(), bus_id)) log.add_failed_starts(bus_id);
    }
    if (std::optional<v1::Xid> xid = XidInMessage(message)) {
      xid->set_sequence(*sequence);
      CountXid(*std::move(xid), log);
    }
  }
  return log;
}

probe::KernelLog ReadKernelLog() {
  const StatusOr<std::string> records = ReadKernelRecords();
  if (records.ok()) return ParseKernelLog(*records);
  probe::KernelLog log;
  log.set_result(absl::IsNotFound(records.status()) ? v1::Check::SKIPPED : v1::Check::UNKNOWN);
  log.set_why_unread(MessageOf(records.status()));
  log.set_reason(ReasonOf(records.status()));
  return log;
}

}  // namespace gpuform::agent
