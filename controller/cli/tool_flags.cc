// The commands that work on one host, one wheel or one file.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {

void CommandLine::DeclareMatch() {
  CLI::App& match =
      Add(app_, "match", "Find the versions of a package whose symbols fit a wheel", Match);
  MatchOptions& given = options_.match;
  match.add_option("WHEEL", given.wheel, "A requirement, or a wheel's path or URL")->required();
  match.add_option("--with", given.with, "The package to try, as in 'torch>=2.8,<2.11'")
      ->required();
  match.add_option("--cuda", given.cuda, "Both must be built for this CUDA major");
  match.add_option("--python-version", given.python, "The nodes' Python")->capture_default_str();
  match.add_option("--glibc", given.glibc, "The nodes' glibc")->capture_default_str();
  match.add_option("--platform", given.platform, "The nodes' platform (default: this one)")
      ->check(CLI::IsMember(Strings(kPlatforms.begin(), kPlatforms.end())));
  match.add_option("-i,--index-url", given.index, "In place of pip's configured index");
  match.add_option("--extra-index-url", given.extra_indexes, "Another index")
      ->allow_extra_args(false);
  match.add_option("-f,--find-links", given.find_links, "A folder or page of wheels")
      ->allow_extra_args(false);
  match.add_flag("--no-index", given.no_index, "Look only in --find-links");
  match.add_option("--limit", given.limit, "Candidates to try, besides those of another CUDA")
      ->check(CLI::Range(1, 10000))
      ->capture_default_str();
  match.add_flag("--all", given.all, "Go on to large wheels even after one fits");
}

void CommandLine::DeclareRepair() {
  CLI::App& repair =
      Add(app_, "repair", "Mend a host and its agent, over SSH if that does not answer", Repair);
  repair.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  repair.add_flag("--dry-run", options_.repair.dry_run, "Only show what it would do");
  repair.add_flag("--restart", options_.repair.restart,
                  "Also restart a service that is hung with its files in order");
  TakesHosts(repair);
  Changes(repair);
  ReplacesEnvironments(repair);
  TakesTurns(repair);
}

}  // namespace gpuform::controller
