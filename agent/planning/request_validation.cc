#include "agent/planning/request_validation.h"

#include "agent/host/answer_fields.h"
#include "agent/host/machine.h"
#include "agent/host/systemd.h"
#include "agent/inspect/unit_syntax.h"
#include "agent/resources/driver_state.h"
#include "common/compat_note.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/service_command.h"
#include "common/sha256.h"
#include "common/url.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// Fails unless `holds`. `what` names the kind of value for the message.
Status CheckValue(bool holds, std::string_view what, const std::string& value) {
  if (holds) return OkStatus();
  return Invalid("the stack has a bad {}: '{}'", what, Printable(value))
      .Id(FindingId::kStackInvalid);
}

Status CheckToolkit(const v1::Toolkit& toolkit) {
  const Version release = Version::Of(toolkit.release());
  RETURN_IF_ERROR(CheckValue(release.size() >= 2, "release", toolkit.release()));
  RETURN_IF_ERROR(CheckValue(release.Text(2) == toolkit.version(), "version", toolkit.version()));
  RETURN_IF_ERROR(CheckValue(IsWord(toolkit.source(), ""), "source", toolkit.source()));
  RETURN_IF_ERROR(CheckValue(!toolkit.as_found() || toolkit.source() == "existing", "source",
                             toolkit.source()));
  const std::string& path = toolkit.path();
  RETURN_IF_ERROR(CheckValue(path.empty() || (path[0] == '/' && IsSafeRelativePath(path.substr(1))),
                             "path", path));
  for (const std::string& name : toolkit.components()) {
    RETURN_IF_ERROR(CheckValue(FindComponent(name) != nullptr, "component", name));
  }
  for (const v1::Artifact& artifact : toolkit.artifacts()) {
    RETURN_IF_ERROR(CheckValue(IsSha256(artifact.sha256()), "hash", artifact.sha256()));
    RETURN_IF_ERROR(
        CheckValue(IsWord(artifact.component(), "_") && !IsDriverPart(artifact.component()),
                   "component", artifact.component()));
  }
  return OkStatus();
}

Status CheckCompatDriver(const v1::Driver& driver) {
  const v1::Artifact& artifact = driver.artifact();
  RETURN_IF_ERROR(CheckValue(Version::Of(driver.version()).size() > 1, "driver", driver.version()));
  RETURN_IF_ERROR(CheckValue(IsSha256(artifact.sha256()), "hash", artifact.sha256()));
  return CheckValue(artifact.component() == kCompatComponent, "component", artifact.component());
}

Status CheckPath(const std::string& path) {
  return CheckValue(path.starts_with('/') && IsSafeRelativePath(path.substr(1)), "path", path);
}

Status CheckWheel(const v1::Wheel& wheel) {
  RETURN_IF_ERROR(CheckValue(IsSha256(wheel.sha256()), "hash", wheel.sha256()));
  return CheckValue(IsWord(wheel.file_name(), "._+!-") && wheel.file_name().ends_with(".whl"),
                    "wheel", wheel.file_name());
}

Status CheckStandalonePython(const v1::StandalonePython& python, const std::string& series) {
  RETURN_IF_ERROR(CheckValue(IsSha256(python.sha256()), "hash", python.sha256()));
  RETURN_IF_ERROR(
      CheckValue(IsWord(python.version(), ".") && python.version().starts_with(series + "."),
                 "standalone Python", python.version()));
  return CheckValue(IsWord(python.file_name(), "._+-") && StrContains(python.file_name(), ".tar."),
                    "archive", python.file_name());
}

Status CheckPython(const v1::Python& python) {
  RETURN_IF_ERROR(CheckValue(IsWord(python.name(), "._-"), "environment", python.name()));
  RETURN_IF_ERROR(
      CheckValue(Version::Of(python.version()).size() == 2, "Python", python.version()));
  RETURN_IF_ERROR(CheckPath(python.path()));
  if (!python.interpreter().empty()) RETURN_IF_ERROR(CheckPath(python.interpreter()));
  for (const std::string& checkout : python.editable()) RETURN_IF_ERROR(CheckPath(checkout));
  if (python.as_found()) return OkStatus();
  RETURN_IF_ERROR(
      CheckValue(IsSha256(python.installer().sha256()), "hash", python.installer().sha256()));
  for (const v1::Wheel& wheel : python.wheels()) RETURN_IF_ERROR(CheckWheel(wheel));
  if (python.has_pip()) RETURN_IF_ERROR(CheckWheel(python.pip()));
  if (python.has_standalone())
    RETURN_IF_ERROR(CheckStandalonePython(python.standalone(), python.version()));
  for (const std::string& folder : python.writable()) {
    RETURN_IF_ERROR(CheckValue(IsSafeRelativePath(folder) && !StrContains(folder, "\n"),
                               "writable folder", folder));
  }
  return OkStatus();
}

Status CheckUnit(const std::string& unit) {
  // Restarting one of gpuform's own units would stop the agent in the middle of the change.
  return CheckValue(IsUnitName(unit) && unit.ends_with(".service") && !unit.starts_with("gpuform-"),
                    "unit", unit);
}

Status CheckCommand(const v1::Service& service) {
  const std::string& folder = service.working_directory();
  if (service.command().empty()) {
    return CheckValue((service.user() + service.group() + folder).empty(),
                      "service with no command", service.unit());
  }
  const bool is_valid = ValidateCommand({service.command().begin(), service.command().end()}).ok();
  RETURN_IF_ERROR(CheckValue(is_valid && !service.as_found(), "command for", service.unit()));
  RETURN_IF_ERROR(CheckValue(!service.unit().ends_with("@.service"), "unit", service.unit()));
  RETURN_IF_ERROR(CheckValue(IsAccountName(service.user()), "user", service.user()));
  RETURN_IF_ERROR(CheckValue(service.group().empty() || IsAccountName(service.group()), "group",
                             service.group()));
  if (folder.empty() || folder == "/") return OkStatus();
  RETURN_IF_ERROR(CheckPath(folder));
  return CheckValue(IsPlainUnitPath(folder), "working directory", folder);
}

Status CheckServiceRequest(const v1::Service::Request& request) {
  if (!request.headers_file().empty()) RETURN_IF_ERROR(CheckPath(request.headers_file()));
  for (const v1::Service::Field& field : request.fields())
    RETURN_IF_ERROR(CheckValue(IsValidField(field), "test of a field", field.path()));
  if (request.url().empty()) return OkStatus();
  RETURN_IF_ERROR(
      CheckValue(ParseLoopbackUrl(request.url()).has_value(), "address", RedactUrl(request.url())));
  return CheckValue(Contains(Strings{"", "GET", "POST"}, request.method()), "method",
                    request.method());
}

Status CheckService(const v1::Stack& stack, const v1::Service& service) {
  RETURN_IF_ERROR(CheckUnit(service.unit()));
  RETURN_IF_ERROR(CheckValue(
      service.toolkit().empty() ||
          Any(stack.toolkits(), [&](auto& one) { return one.version() == service.toolkit(); }),
      "toolkit", service.toolkit()));
  RETURN_IF_ERROR(
      CheckValue(service.python().empty() ||
                     Any(stack.python(), [&](auto& one) { return one.name() == service.python(); }),
                 "environment", service.python()));
  for (const v1::Service::Variable& variable : service.environment()) {
    RETURN_IF_ERROR(CheckValue(IsVariableName(variable.name()) && !Contains(variable.value(), '\0'),
                               "variable", variable.name()));
  }
  RETURN_IF_ERROR(CheckCommand(service));
  RETURN_IF_ERROR(CheckServiceRequest(service.ready()));
  return CheckServiceRequest(service.smoke());
}

// Its texts become lines of modprobe's configuration, and arguments of apt and dnf.
Status CheckPackagedDriver(const v1::Driver& driver) {
  const std::string& version = driver.version().empty() ? driver.wanted() : driver.version();
  const size_t fewest = driver.version().empty() ? 1 : 2;
  RETURN_IF_ERROR(
      CheckValue(driver.as_found() || Version::Of(version).size() >= fewest, "driver", version));
  for (const v1::Driver::Parameter& one : driver.parameters()) {
    RETURN_IF_ERROR(CheckValue(one.module().starts_with("nvidia") && IsWord(one.module(), "_"),
                               "module", one.module()));
    RETURN_IF_ERROR(CheckValue(IsWord(one.name(), "_"), "parameter", one.name()));
    RETURN_IF_ERROR(
        CheckValue(IsWord(one.value(), "._-+,:;=/@"), "value of a parameter", one.value()));
  }
  return OkStatus();
}

Status CheckStack(const v1::Stack& stack) {
  if (ManagesDriver(stack)) RETURN_IF_ERROR(CheckPackagedDriver(stack.driver()));
  RETURN_IF_ERROR(CheckValue(IsWord(stack.name(), "._-"), "name", stack.name()));
  RETURN_IF_ERROR(CheckValue(stack.platform() == kPlatform, "platform", stack.platform()));
  for (const v1::Python& python : stack.python()) RETURN_IF_ERROR(CheckPython(python));
  for (const v1::Service& service : stack.services()) RETURN_IF_ERROR(CheckService(stack, service));
  if (stack.driver().source() == v1::Driver::COMPAT)
    RETURN_IF_ERROR(CheckCompatDriver(stack.driver()));
  Strings versions;
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    RETURN_IF_ERROR(CheckToolkit(toolkit));
    RETURN_IF_ERROR(CheckValue(!Contains(versions, toolkit.version()),
                               "second toolkit of one version", toolkit.version()));
    versions.push_back(toolkit.version());
  }
  for (const std::string& version : stack.retired()) {
    RETURN_IF_ERROR(
        CheckValue(Version::Of(version).Text(2) == version && !Contains(versions, version),
                   "retired toolkit", version));
  }
  for (const std::string& name : stack.packages())
    RETURN_IF_ERROR(CheckValue(IsPackageName(name), "package", name));
  const std::string& chosen = stack.default_toolkit();
  RETURN_IF_ERROR(
      CheckValue(chosen.empty() || Contains(versions, chosen), "default toolkit", chosen));
  for (const std::string& soname : stack.libraries()) {
    RETURN_IF_ERROR(CheckValue(IsWord(soname, "._+-"), "soname", soname));
  }
  for (const v1::Headers& headers : stack.headers()) {
    RETURN_IF_ERROR(
        CheckValue(Contains(versions, headers.toolkit()), "toolkit", headers.toolkit()));
    for (const std::string& header : headers.need()) {
      RETURN_IF_ERROR(
          CheckValue(IsWord(header, "._+-/") && IsSafeRelativePath(header), "header", header));
    }
  }
  return OkStatus();
}

}  // namespace

Status CheckRequest(const v1::PlanRequest& request) {
  if (request.has_rollback() || request.has_collect()) return OkStatus();
  for (const std::string& unit : request.restart()) RETURN_IF_ERROR(CheckUnit(unit));
  // A node that has no stack may still have a service to restart.
  if (request.stack().ByteSizeLong() == 0 && !request.restart().empty() && !request.replace())
    return OkStatus();
  RETURN_IF_ERROR(CheckStack(request.stack()));
  for (const auto& [sha256, contents] : request.contents()) {
    for (const v1::File& file : contents.files()) {
      RETURN_IF_ERROR(CheckValue(IsSafeRelativePath(file.path()), "path", file.path()));
      RETURN_IF_ERROR(CheckValue(file.soname().empty() || IsWord(file.soname(), "._+-"), "soname",
                                 file.soname()));
    }
  }
  return OkStatus();
}

}  // namespace gpuform::agent
