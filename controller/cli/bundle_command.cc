// `gpuform bundle`.
#include "common/folder.h"
#include "common/report/json.h"
#include "controller/cli/commands.h"
#include "controller/operations/lock.h"
#include "controller/operations/workspace.h"

namespace gpuform::controller {
namespace {

// `headline` and `json` say what was done. The rest is the same where a bundle is written and where
// it is loaded, so that the two can be compared.
void PrintBundle(const Manifest& manifest, const std::string& fingerprint,
                 const std::string& headline, const std::string& next, Json json,
                 const Console& console) {
  Strings files;
  for (const BundleEntry& file : manifest.files) files.push_back(file.name);
  std::string text = Format("{}\n  files        {}\n  artifacts    {} for {} ({})\n", headline,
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

StatusOr<int> RunBundleLoad(const BundleOptions& given, const Cache& cache,
                            const Console& console) {
  ASSIGN_OR_RETURN(const LoadedBundle loaded, LoadBundle(given.load, given.into, cache));
  const std::string playbook =
      (given.into == "." ? "" : given.into + "/") + loaded.manifest.playbook;
  PrintBundle(loaded.manifest, loaded.fingerprint, "loaded " + given.load,
              Format("Next: gpuform apply {} --locked", playbook),
              {{"bundle", given.load}, {"playbook", playbook}}, console);
  return 0;
}

}  // namespace

StatusOr<int> RunBundle(const Options& options, Console& console) {
  const BundleOptions& given = options.bundle;
  const Cache cache(CacheFolder(), console.progress());
  if (!given.load.empty()) return RunBundleLoad(given, cache, console);
  if (options.playbook.empty()) {
    return Invalid("bundle needs a playbook to write, or a bundle to load")
        .Fix("Run `gpuform bundle PLAYBOOK`, or `gpuform bundle --load FILE`.");
  }
  ASSIGN_OR_RETURN(const WrittenBundle bundle, BundlePlaybook(options, cache, console.progress()));
  PrintBundle(bundle.manifest, bundle.fingerprint, "wrote " + bundle.path,
              Format("At the site: gpuform bundle --load {}", BaseName(bundle.path)),
              {{"bundle", bundle.path}, {"playbook", options.playbook}}, console);
  return 0;
}

}  // namespace gpuform::controller
