// What the controller reads from mirrors, archives and other programs' files.
#include <fcntl.h>

#include "controller/adopt/image.h"
#include "controller/adopt/layers.h"
#include "controller/bundle/manifest.h"
#include "controller/sources/lock_file.h"
#include "controller/sources/nvidia_add_ons.h"
#include "controller/sources/pip_config.h"
#include "controller/sources/pylock.h"
#include "controller/sources/python_resolver.h"
#include "controller/sources/source.h"
#include "controller/sources/toolkit_pins.h"
#include "controller/sources/wheel_archive.h"
#include "controller/sources/wheel_tags.h"
#include "controller/ssh/known_hosts.h"
#include "tests/fuzz/targets.h"

namespace gpuform::fuzz {

using namespace controller;

namespace {

constexpr int kNowhere = -1;

void Lock(const std::string& input) {
  const auto lock = ReadLock(Put("/a.lock", input));
  if (!lock.ok()) return;
  Require(WriteLock("/b.lock", *lock).ok());
  const auto again = ReadLock("/b.lock");
  Require(again.ok() && again->SerializeAsString() == lock->SerializeAsString());
}

void Pylock(const std::string& input) {
  ParsePyproject(input, "3.12").IgnoreError();
  const auto packages = ParsePylock(input, "/app", {"linux-x86_64", "3.12", "2.34"}, {});
  for (const ProjectPackage& one : packages.value_or(std::vector<ProjectPackage>())) {
    Require(IsWord(one.name, "-"));
    for (const Wheel& file : one.files) Require(IsSafeRelativePath(file.file));
  }
}

void NvidiaManifest(const std::string& input) {
  Put("/redist/redistrib_13.0.1.json", input);
  Put("/redist/redistrib_9.14.0.json", input);
  Progress progress(kNowhere);
  const Cache cache("/cache", progress);
  const auto source = NvidiaSource("/redist", cache);
  source->FindAddOn(*FindComponent("cudnn"), {}, Version::Of("13.0")).IgnoreError();
  for (const char* name : {"nvcc", "curand"}) {
    const auto offer = source->Find("13.0.1", *FindComponent(name));
    if (!offer.ok()) return;
    for (const auto& [platform, artifact] : offer->artifacts)
      Require(IsSafeRelativePath(artifact.file()));
  }
}

void NvidiaListing(const std::string& input) {
  for (const std::string& name : NamesInListing(input)) {
    if (ReadBuildName(name)) Require(IsSafeRelativePath(name) && BaseName(name) == name);
  }
}

void IndexPage(const std::string& input) {
  const auto wheels = ListFiles({ToUrl(Put("/index.html", input))}, "torch", true);
  if (!wheels.ok()) return;
  for (const Wheel& wheel : *wheels) Require(IsSafeRelativePath(wheel.file));
  NewestFirst(*wheels, {"linux-x86_64", "3.12", "2.34"});
}

void WheelZip(const std::string& input) {
  Progress progress(kNowhere);
  Wheel wheel = {.file = "a.whl", .address = {ToUrl(Put("/a.whl", input))}};
  const auto archive = WheelArchive::Open(wheel, {}, Cache("/cache", progress));
  if (!archive.ok()) return;
  archive->Libraries();
  for (const WheelArchive::Member& member : archive->members()) {
    const auto text = archive->Text(member);
    Require(!text.ok() || text->size() == member.size);
  }
}

void Pins(const std::string& input) {
  ReadToolkitPins(input);
  for (const std::string& line : Split(input, "\n")) ReadUvPin(line);
}

void PipConfig(const std::string& input) {
  Put("/etc/pip.conf", input);
  ConfiguredIndexes("").IgnoreError();
}

void SshConfig(const std::string& input) {
  PutParts({"/home/.ssh/config", "/home/.ssh/more"}, input);
  const auto files = LoadSshConfig("");
  // The root has no shell for `Match exec`.
  if (files.ok()) ResolveTarget({"gpu01"}, {}, *files).IgnoreError();
}

void KnownHosts(const std::string& input) {
  const std::string file = Put("/known_hosts", input);
  const auto host = KnownHost::Find(
      {.hostname = "gpu01", .port = 2222, .user_known_hosts = {file}, .revoked_keys = file});
  if (!host.ok()) return;
  for (const KnownHost::Entry& entry : host->keys) Require(!entry.key.Fingerprint().empty());
}

void ImageLayer(const std::string& input) {
  const auto file = OpenFile(Put("/layer", MendedTar(input)), O_RDONLY);
  Require(MakeFolders("/in/root").ok());
  TarReader layer(file->get());
  ApplyLayer(layer, "/in/root").IgnoreError();
  Require(*ListFolder("/") == Strings{"in", "layer"} && *ListFolder("/in") == Strings{"root"});
}

// An archive, or the manifests of one that is unpacked.
void Image(const std::string& input) {
  if (StrContains(input, "ustar")) {
    Put("/image", MendedTar(input));
  } else {
    PutParts({"/image/manifest.json", "/image/index.json", "/image/blobs/a/manifest",
              "/image/blobs/a/config", "/image/blobs/a/layer"},
             input);
  }
  Progress progress(kNowhere);
  Require(MakeFolders("/scratch").ok());
  UnpackImage("/image", {}, "/scratch", progress).IgnoreError();
  Require(*ListFolder("/") == Strings{"image", "scratch"});
}

void BundleManifest(const std::string& input) {
  VersionOfManifest(input);
  const auto manifest = DecodeManifest(input);
  if (!manifest.ok()) return;
  const auto again = DecodeManifest(EncodeManifest(*manifest));
  Require(again.ok() && EncodeManifest(*again) == EncodeManifest(*manifest));
}

}  // namespace

Targets ControllerTargets() {
  return {{"bundle_manifest", BundleManifest},
          {"image", Image},
          {"image_layer", ImageLayer},
          {"index_page", IndexPage},
          {"known_hosts", KnownHosts},
          {"lock", Lock},
          {"nvidia_listing", NvidiaListing},
          {"nvidia_manifest", NvidiaManifest},
          {"pins", Pins},
          {"pip_config", PipConfig},
          {"pylock", Pylock},
          {"ssh_config", SshConfig},
          {"wheel", WheelZip}};
}

}  // namespace gpuform::fuzz
