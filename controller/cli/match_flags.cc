// The flags of `gpuform match`.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {

void CommandLine::DeclareMatch() {
  CLI::App& match = AddCommand(
      app_, "match", "Find the versions of a package whose symbols fit a wheel", RunMatch);
  MatchOptions& given = options_.match;
  match.add_option("WHEEL", given.wheel, "A requirement, or a wheel's path or URL")->required();
  match.add_option("--with", given.with, "The package to try, as in 'torch>=2.8,<2.11'")
      ->required();
  match.add_option("--cuda", given.cuda, "Both must be built for this CUDA major");
  match.add_option("--python-version", given.python, "The nodes' Python")->capture_default_str();
  match.add_option("--glibc", given.glibc, "The nodes' glibc")->capture_default_str();
  match.add_option("--platform", given.platform, "The nodes' platform (default: this one)")
      ->check(CLI::IsMember(Strings(kPlatforms.begin(), kPlatforms.end())));
  match.add_option("-i,--index-url", given.index,
                   "The index to search, in place of the one in pip's configuration");
  match.add_option("--extra-index-url", given.extra_indexes, "A further index to search")
      ->allow_extra_args(false);
  match.add_option("-f,--find-links", given.find_links, "A folder or page of wheels")
      ->allow_extra_args(false);
  match.add_flag("--no-index", given.no_index, "Look only in --find-links");
  match
      .add_option("--limit", given.limit,
                  "How many versions to try, not counting builds for another CUDA")
      ->check(CLI::Range(1, 10000))
      ->capture_default_str();
  match.add_flag("--all", given.all,
                 "Also download large wheels after a version that fits is found");
}

}  // namespace gpuform::controller
