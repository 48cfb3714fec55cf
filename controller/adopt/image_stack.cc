// Turns what was found in an image into a stack that can be built on hosts.
#include "common/findings.h"
#include "common/folder.h"
#include "common/python_version.h"
#include "common/version.h"
#include "controller/adopt/image.h"

namespace gpuform::controller {
namespace {

void WarnUnrebuildable(v1::Report& report, const std::string& subject, const std::string& summary,
                       const std::string& fix) {
  *report.add_findings() =
      MakeFinding(v1::Finding::WARNING, FindingId::kAdoptUnrebuildable, subject, summary, "", fix);
}

void MakeEnvironmentBuildable(const std::string& root, v1::Python& python, v1::Report& report) {
  python.set_as_found(false);
  python.clear_interpreter();
  const std::string found = python.path();
  // Only a venv keeps its path. On a host, the folder of a system's or conda's Python must not
  // become a link.
  if (!Exists(root + found + "/pyvenv.cfg") || Split(found, "/").size() < 2 ||
      found == "/usr/local") {
    python.set_path("/opt/venvs/" + python.name());
    *report.add_findings() =
        MakeFinding(v1::Finding::INFO, FindingId::kAdoptMoved, found,
                    Format("the packages of {} go into a venv at {}", found, python.path()), "",
                    "Change `path` if your services expect another.");
  }
  Strings checkouts;
  for (const std::string& checkout : python.editable()) {
    if (!IsWithin(checkout, python.path())) {
      checkouts.push_back(checkout);
      continue;
    }
    WarnUnrebuildable(report, checkout,
                      Format("{} is left out, since it is inside the environment", checkout),
                      "Put it elsewhere on the hosts, and list it under `editable`.");
  }
  python.mutable_editable()->Assign(checkouts.begin(), checkouts.end());

  Strings local_builds;
  Strings invalid_versions;
  google::protobuf::RepeatedPtrField<v1::Wheel> kept;
  for (const v1::Wheel& wheel : python.wheels()) {
    const std::string pin = wheel.name() + " " + wheel.version();
    if (!PythonVersion::Parse(wheel.version())) {
      invalid_versions.push_back(pin);
      continue;
    }
    *kept.Add() = wheel;
    if (StrContains(wheel.version(), "+")) local_builds.push_back(pin);
  }
  python.mutable_wheels()->Swap(&kept);
  if (!invalid_versions.empty()) {
    WarnUnrebuildable(
        report, found,
        Format("left out, for a version that no index can have: {}", Join(invalid_versions)),
        "Add a release of each to `packages`, if it is needed.");
  }
  if (!local_builds.empty()) {
    WarnUnrebuildable(
        report, found, Format("the default index has no build such as {}", Join(local_builds)),
        "Under the environment's `indexes`, name the index that each came from. For torch it is "
        "PyTorch's own for that CUDA.");
  }
}

}  // namespace

void MakeStackBuildable(const std::string& root, v1::Report& report) {
  v1::Stack& stack = *report.mutable_stack();
  for (v1::Toolkit& toolkit : *stack.mutable_toolkits()) {
    toolkit.set_source("nvidia");
    toolkit.set_as_found(false);
    toolkit.clear_path();
  }
  google::protobuf::RepeatedPtrField<v1::Python> kept;
  for (v1::Python& python : *stack.mutable_python()) {
    if (Version::Of(python.version()) < Version::Of("3.8")) {
      WarnUnrebuildable(report, python.path(),
                        Format("{} is left out: it has Python {}", python.path(), python.version()),
                        "gpuform builds environments from Python 3.8.");
      continue;
    }
    MakeEnvironmentBuildable(root, python, report);
    *kept.Add() = python;
  }
  stack.mutable_python()->Swap(&kept);
}

}  // namespace gpuform::controller
