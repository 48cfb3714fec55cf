// The flags of the commands that make a file: a playbook from hosts, or a bundle from a playbook.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {

void CommandLine::DeclareAdopt() {
  CLI::App& adopt = AddCommand(app_, "adopt",
                               "Write a playbook from what hosts, or an image, have now", RunAdopt);
  AdoptOptions& given = options_.adopt;
  adopt.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  AddConnectionFlags(adopt);
  adopt.add_option("-o,--output", given.output, "The playbook's file, or - to print it")
      ->capture_default_str();
  adopt.add_flag("-y,--yes", options_.yes, "Replace that file without asking");
  CLI::Option* image =
      adopt.add_option("--image", given.image, "Read a `docker save` or OCI archive, not hosts")
          ->excludes("HOSTS", "--inventory", "--local", "--ssh");
  adopt.add_option("--tag", given.tag, "Which image, if the archive has several")->needs(image);
  adopt.add_option("--platform", given.platform, "Which platform, if the image has several")
      ->check(CLI::IsMember(Strings(kPlatforms.begin(), kPlatforms.end())))
      ->needs(image);
}

void CommandLine::DeclareBundle() {
  CLI::App& bundle = AddCommand(
      app_, "bundle", "Put all that a playbook needs in one file, or load one offline", RunBundle);
  BundleOptions& given = options_.bundle;
  bundle.add_option("PLAYBOOK", options_.playbook, "The playbook's file");
  bundle.add_option("-o,--output", given.output, "The bundle's file (default: NAME.bundle)");
  bundle.add_option("--platform", given.platforms, "The hosts' platform (default: this one)")
      ->check(CLI::IsMember(Strings(kPlatforms.begin(), kPlatforms.end())))
      ->allow_extra_args(false);
  bundle.add_option_function<std::string>(
      "-i,--inventory", [this](const std::string& path) { options_.inventory = path; },
      "The site's inventory, for its variables (default: ./inventory.yaml)");
  bundle.add_flag("--locked", options_.locked, "Refuse a lock that is missing or out of date");
  CLI::Option* load =
      bundle.add_option("--load", given.load, "Check this bundle, and load it on this controller")
          ->excludes("PLAYBOOK", "--output", "--platform", "--inventory", "--locked");
  bundle.add_option("--into", given.into, "The folder for its playbook and lock")
      ->capture_default_str()
      ->needs(load);
}

}  // namespace gpuform::controller
