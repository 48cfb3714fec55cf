add_library(controller_cli STATIC
  console.cc host_commands.cc lock_view.cc playbook_commands.cc
  setup_commands.cc stack_view.cc workspace.cc)
target_link_libraries(controller_cli PUBLIC controller_fleet common_report)
