#include "common/report/json.h"
#include "controller/bundle/bundle.h"
#include "controller/cli/commands.h"
#include "controller/cli/play.h"
#include "controller/cli/workspace.h"
#include "controller/sources/lock_file.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// `json` and `first` say what was done; the rest is the same at both ends, to be compared.
void ShowBundle(const Manifest& manifest, const std::string& fingerprint, const std::string& first,
                const std::string& next, Json json, const Console& console) {
  Strings files;
  for (const BundleEntry& file : manifest.files) files.push_back(file.name);
  std::string text = Format("{}\n  files        {}\n  artifacts    {} for {} ({})\n", first,
                            JoinSome(files, 5), manifest.artifacts.size(),
                            Join(manifest.platforms, " and "), HumanBytes(manifest.Bytes()));
  text += Format("  fingerprint  {}\n", fingerprint);
  for (const std::string& note : manifest.notes) text += Format("  note         {}\n", note);
  json.update(Json{{"fingerprint", fingerprint},
                   {"platforms", manifest.platforms},
                   {"bytes", manifest.Bytes()},
                   {"files", files},
                   {"artifacts", ListOf(manifest.artifacts,
                                        [](const BundleEntry& one) -> Json {
                                          return {{"name", one.name},
                                                  {"sha256", one.sha256},
                                                  {"size", one.size}};
                                        })},
                   {"notes", manifest.notes}});
  console.Print(Printable(text + next + "\n"), json);
}

StatusOr<int> Load(const BundleOptions& given, const Cache& cache, const Console& console) {
  ASSIGN_OR_RETURN(const LoadedBundle loaded, LoadBundle(given.load, given.into, cache));
  const std::string playbook =
      (given.into == "." ? "" : given.into + "/") + loaded.manifest.playbook;
  ShowBundle(loaded.manifest, loaded.fingerprint, "loaded " + given.load,
             Format("Next: gpuform apply {} --locked", playbook),
             {{"bundle", given.load}, {"playbook", playbook}}, console);
  return 0;
}

}  // namespace

StatusOr<int> Bundle(const Options& options, Console& console) {
  const BundleOptions& given = options.bundle;
  const Cache cache(CacheFolder(), console.progress());
  if (!given.load.empty()) return Load(given, cache, console);
  if (options.playbook.empty()) {
    return Invalid("bundle needs a playbook to write, or a bundle to load")
        .Fix("Run `gpuform bundle PLAYBOOK`, or `gpuform bundle --load FILE`.");
  }
  ASSIGN_OR_RETURN(const Play play, LoadPlay(options, false));
  const std::string path = given.output.empty() ? play.playbook.name() + ".bundle" : given.output;
  RETURN_IF_ERROR(CheckBundlePath(path));
  Platforms platforms(given.platforms.begin(), given.platforms.end());
  if (platforms.empty()) platforms = {OwnPlatform()};

  Sources sources(cache);
  const std::string lock_path = play.playbook.LockPath();
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(lock_path));
  ASSIGN_OR_RETURN(const lock::File lock, FittingLock(play, old, options, platforms, sources));
  ASSIGN_OR_RETURN(const bool written, SaveLock(play, old, lock));
  if (written) console.progress().Say("wrote " + lock_path);
  Supply supply(lock, true, sources, cache);
  ASSIGN_OR_RETURN(const Manifest manifest, GatherBundle(options.playbook, lock_path, play.stacks,
                                                         platforms, supply, sources));
  ASSIGN_OR_RETURN(const std::string fingerprint, WriteBundle(manifest, path, console.progress()));
  ShowBundle(manifest, fingerprint, "wrote " + path,
             Format("At the site: gpuform bundle --load {}", BaseName(path)),
             {{"bundle", path}, {"playbook", options.playbook}}, console);
  return 0;
}

}  // namespace gpuform::controller
