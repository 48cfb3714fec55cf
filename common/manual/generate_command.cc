#include "common/manual/generate_command.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/manual/manual.h"

namespace gpuform {
namespace {

ManualOption Describe(const CLI::Option& option) {
  ManualOption made = {.help = option.get_description(),
                       .required = option.get_required(),
                       .repeats = option.get_expected_max() > 1};
  for (const std::string& name : option.get_snames()) made.names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) made.names.push_back("--" + name);
  if (made.names.empty()) made.names = {option.get_name(true)};
  if (option.get_items_expected_max() == 0) return made;

  // CLI11 puts the choices and ranges in the type's name: "TEXT:{node,operator}", "UINT:INT in [1 -
  // 4096]".
  const std::string type = option.get_type_name();
  if (const size_t set = type.find(":{"); set != std::string::npos) {
    made.choices = Split(type.substr(set), ":{,}");
  }
  made.value = type.substr(0, type.find(made.choices.empty() ? ":INT in" : ":{"));
  if (made.value.ends_with("INT")) made.value = "N";
  made.default_value = option.get_default_str();
  made.takes_files = made.choices.empty() &&
                     Contains(Strings{"TEXT", "FILE", "DIR", "ENV"}, made.value) &&
                     !Contains(Strings{"HOSTS", "NAMES"}, made.names[0]);
  return made;
}

// Appends `app` and its subcommands. CLI11 hides whatever has an empty group.
void Describe(const CLI::App& app, const std::string& path, Manual& manual) {
  ManualCommand made = {path, app.get_description(), app.get_footer()};
  for (const CLI::Option* option : app.get_options()) {
    if (!option->get_group().empty()) made.options.push_back(Describe(*option));
  }
  const auto shown =
      app.get_subcommands([](const CLI::App* one) { return !one->get_group().empty(); });
  for (const CLI::App* one : shown) {
    made.commands.emplace_back(one->get_name(), one->get_description());
  }
  manual.push_back(std::move(made));
  for (const CLI::App* one : shown) Describe(*one, path + " " + one->get_name(), manual);
}

}  // namespace

void DeclareGenerate(CLI::App& program) {
  CLI::App& command = *program.add_subcommand("generate", "Print the man page or a completion");
  const CLI::Option* kind =
      command.add_option("KIND")->required()->check(CLI::IsMember({"man", "bash", "zsh"}));
  command.group("")->callback([&program, kind] {
    Manual manual;
    Describe(program, program.get_name(), manual);
    const std::string& wanted = kind->results().front();
    if (wanted == "man") std::cout << ManPage(manual);
    if (wanted == "bash") std::cout << BashCompletion(manual);
    if (wanted == "zsh") std::cout << ZshCompletion(manual);
    throw CLI::Success();
  });
}

}  // namespace gpuform
