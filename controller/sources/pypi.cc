// NVIDIA's own wheels. The `cuda-toolkit` package of each release pins its components' versions.
#include <archive.h>
#include <archive_entry.h>

#include <mutex>
#include <set>

#include "common/folder.h"
#include "common/protocol.h"
#include "common/url.h"
#include "controller/sources/pip_config.h"
#include "controller/sources/simple_index.h"
#include "controller/sources/source.h"
#include "controller/sources/toolkit_pins.h"

namespace gpuform::controller {
namespace {

constexpr char kToolkitProject[] = "cuda-toolkit";

// The component that a project such as nvidia-curand-cu12 holds, or null.
const Component* ComponentOf(const std::string& project) {
  const bool suffixed = GlobMatches("*-cu[0-9][0-9]", project);
  return FindComponent(suffixed ? project.substr(0, project.size() - 5) : project);
}

StatusOr<std::string> ReadMetadata(const std::string& wheel) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_zip_seekable(reader.get());
  archive_entry* entry = nullptr;
  const bool open = archive_read_open_filename(reader.get(), wheel.c_str(), 1 << 16) == ARCHIVE_OK;
  while (open && archive_read_next_header(reader.get(), &entry) == ARCHIVE_OK) {
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr || !GlobMatches("*.dist-info/METADATA", name)) continue;
    std::string text(size_t{4} << 20, '\0');
    const la_ssize_t size = archive_read_data(reader.get(), text.data(), text.size());
    if (size > 0) return text.substr(0, size);
  }
  return Corrupt("the {} wheel has no readable METADATA", kToolkitProject);
}

bool RunsOn(const Wheel& wheel, std::string_view platform) {
  const char* machine = platform == "linux-x86_64" ? "*linux*_x86_64*" : "*linux*_aarch64*";
  return wheel.platform_tags == "any" ||
         (GlobMatches(machine, wheel.platform_tags) && !StrContains(wheel.platform_tags, "musl"));
}

// The newest wheel for `platform` whose version starts with `prefix`, or null. A yanked wheel is
// used only for an exact version, and only if there is no other.
const Wheel* NewestWheel(const std::vector<Wheel>& wheels, const Version& prefix,
                         std::string_view platform) {
  const Wheel* best = nullptr;
  const auto rank = [](const Wheel& wheel) {
    return std::pair(!wheel.yanked, Version::Of(wheel.version));
  };
  for (const Wheel& wheel : wheels) {
    const auto version = Version::Parse(wheel.version);
    if (!version || !version->StartsWith(prefix) || !RunsOn(wheel, platform)) continue;
    if (wheel.yanked && prefix.size() < 3) continue;
    if (best == nullptr || rank(wheel) > rank(*best)) best = &wheel;
  }
  return best;
}

class NvidiaWheels final : public Source {
 public:
  NvidiaWheels(std::string mirror, const Cache& cache)
      : mirror_(std::move(mirror)), cache_(cache) {}

  StatusOr<std::string> FindRelease(const Version& version) override {
    const std::lock_guard lock(mutex_);
    ASSIGN_OR_RETURN(const Wheel* wheel, ToolkitWheel(version));
    return Version::Of(wheel->version).Text(3);
  }

  StatusOr<ComponentOffer> Find(const std::string& release, const Component& component) override {
    const std::lock_guard lock(mutex_);
    ASSIGN_OR_RETURN(const std::vector<ToolkitPin>* all, ToolkitPinsOf(release));
    ComponentOffer offer = {.lacks_compiler =
                                component.name == "nvcc" && Version::Of(release)[0] < 13};
    const auto own = std::find_if(all->begin(), all->end(), [&](const ToolkitPin& one) {
      return ComponentOf(one.project) == &component && one.version.size() > 0;
    });
    if (own == all->end()) return offer;
    for (const ToolkitPin& other : *all) {
      const Component* needed = ComponentOf(other.project);
      if (other.extra == component.name && needed != nullptr) offer.needs.push_back(needed->name);
    }
    ASSIGN_OR_RETURN(const std::vector<Wheel>* wheels, WheelsOf(own->project));
    RETURN_IF_ERROR(OfferNewest(*wheels, own->version, offer));
    return offer;
  }

  StatusOr<ComponentOffer> FindAddOn(const Component& add_on, const Version& wanted,
                                     const Version& cuda) override {
    const std::lock_guard lock(mutex_);
    // Unlike the toolkit's own wheels, these keep their suffix in CUDA 13.
    ASSIGN_OR_RETURN(const std::vector<Wheel>* wheels,
                     WheelsOf(Format("{}-cu{}", add_on.project, cuda[0])));
    ComponentOffer offer;
    RETURN_IF_ERROR(OfferNewest(*wheels, wanted, offer));
    if (!offer.artifacts.empty()) return offer;
    std::set<Version> offered;
    for (const Wheel& wheel : *wheels) {
      const auto version = Version::Parse(wheel.version);
      const auto runs_on = [&](std::string_view platform) { return RunsOn(wheel, platform); };
      if (version && !wheel.yanked && Any(kPlatforms, runs_on)) offered.insert(*version);
    }
    return NoSuchAddOn(IndexName(), add_on, wanted, cuda, offered);
  }

  StatusOr<Address> Locate(const lock::Artifact& artifact) override {
    const std::lock_guard lock(mutex_);
    const std::string project = ProjectName(artifact.file().substr(0, artifact.file().find('-')));
    ASSIGN_OR_RETURN(const std::vector<Wheel>* wheels, WheelsOf(project));
    for (const Wheel& wheel : *wheels) {
      if (wheel.file == artifact.file()) return wheel.address;
    }
    return Refused("{} does not have {}", IndexName(), artifact.file())
        .Id(FindingId::kArtifactDownload)
        .Fix("Use an index that has it, or run `gpuform lock --upgrade`.");
  }

 private:
  std::string IndexName() const { return "the index " + RedactUrl(indexes_.front().url); }

  // Lists a project's wheels from the first index that has it, so that a later index cannot take
  // over its name.
  StatusOr<const std::vector<Wheel>*> WheelsOf(const std::string& project) {
    if (indexes_.empty()) {
      ASSIGN_OR_RETURN(indexes_, ConfiguredIndexes(mirror_));
    }
    std::vector<Wheel>& wheels = projects_[project];
    for (size_t i = 0; i < indexes_.size() && wheels.empty(); ++i) {
      ASSIGN_OR_RETURN(wheels, ListWheels(indexes_[i], project));
    }
    return &wheels;
  }

  StatusOr<std::string> HashOf(const Wheel& wheel) {
    if (!wheel.sha256.empty()) return wheel.sha256;
    return cache_.FetchUnpinned(wheel.address, wheel.file);
  }

  // Adds to `offer` each platform's newest wheel whose version starts with `prefix`.
  Status OfferNewest(const std::vector<Wheel>& wheels, const Version& prefix,
                     ComponentOffer& offer) {
    for (const std::string_view platform : kPlatforms) {
      const Wheel* wheel = NewestWheel(wheels, prefix, platform);
      if (wheel == nullptr) continue;
      lock::Artifact& artifact = offer.artifacts[std::string(platform)];
      artifact.set_version(wheel->version);
      artifact.set_file(wheel->file);
      artifact.set_size(wheel->size);
      ASSIGN_OR_RETURN(*artifact.mutable_sha256(), HashOf(*wheel));
    }
    return OkStatus();
  }

  StatusOr<const Wheel*> ToolkitWheel(const Version& version) {
    ASSIGN_OR_RETURN(const std::vector<Wheel>* wheels, WheelsOf(kToolkitProject));
    if (const Wheel* wheel = NewestWheel(*wheels, version, kPlatforms[0])) return wheel;
    std::set<Version> same_major;
    std::set<Version> all;
    for (const Wheel& other : *wheels) {
      const Version release = Version::Of(other.version);
      if (release.size() == 0 || other.yanked) continue;
      all.insert(Version::Of(release.Text(2)));
      if (release[0] == version[0]) same_major.insert(Version::Of(release.Text(3)));
    }
    Strings shown;
    for (const Version& release : same_major.empty() ? all : same_major) {
      shown.push_back(release.Text(release.size()));
    }
    return Invalid("{} has no CUDA {}", IndexName(), version.Text(version.size()))
        .Fix("{}", shown.empty() ? Format("It does not serve NVIDIA's {} package.", kToolkitProject)
                                 : Format("It has {}.", Join(shown)));
  }

  StatusOr<const std::vector<ToolkitPin>*> ToolkitPinsOf(const std::string& release) {
    if (!pins_by_release_.contains(release)) {
      ASSIGN_OR_RETURN(const Wheel* wheel, ToolkitWheel(Version::Of(release)));
      ASSIGN_OR_RETURN(const std::string sha256, HashOf(*wheel));
      RETURN_IF_ERROR(cache_.Fetch(sha256, wheel->file, [&] { return wheel->address; }).status());
      ASSIGN_OR_RETURN(const std::string metadata, ReadMetadata(cache_.Path(sha256)));
      pins_by_release_[release] = ReadToolkitPins(metadata);
    }
    return &pins_by_release_[release];
  }

  const std::string mirror_;
  const Cache& cache_;
  std::mutex mutex_;
  std::vector<Address> indexes_;
  std::map<std::string, std::vector<Wheel>> projects_;
  std::map<std::string, std::vector<ToolkitPin>> pins_by_release_;
};

}  // namespace

std::unique_ptr<Source> PypiSource(const std::string& mirror, const Cache& cache) {
  return std::make_unique<NvidiaWheels>(mirror, cache);
}

}  // namespace gpuform::controller
