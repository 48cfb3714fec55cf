add_library(controller_cli STATIC
  console.cc host_commands.cc json_report.cc playbook_commands.cc setup_commands.cc text_report.cc
  workspace.cc)
target_link_libraries(controller_cli PUBLIC controller_fleet nlohmann_json::nlohmann_json)
