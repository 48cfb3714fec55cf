add_library(controller_cli STATIC
  console.cc host_commands.cc lock_view.cc match_command.cc playbook_commands.cc
  setup_commands.cc stack_view.cc workspace.cc)
target_link_libraries(controller_cli PUBLIC controller_fleet controller_match common_report)
