add_library(controller_commands STATIC
  adopt_command.cc
  agent_view.cc
  bundle_command.cc
  console.cc
  drift_commands.cc
  drift_edits_view.cc
  drift_view.cc
  drift_watch_command.cc
  enroll_commands.cc
  host_commands.cc
  lock_view.cc
  match_command.cc
  playbook_commands.cc
  records_commands.cc
  repair_command.cc
  repair_view.cc
  rollout_commands.cc
  rollout_view.cc
  serve_command.cc
  setup_commands.cc
  stack_view.cc)
target_link_libraries(controller_commands PUBLIC controller_operations controller_match common_report
                      PRIVATE controller_adopt controller_drift_json)

# `init` must work from the one file, so the program carries the playbooks that it can start from.
foreach(name sglang-blackwell vllm-blackwell transformers-cpu)
  file(READ ${PROJECT_SOURCE_DIR}/playbooks/${name}.yaml ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/playbooks/${name}.yaml)
endforeach()
configure_file(starter_playbooks.h.in generated/controller/cli/starter_playbooks.h @ONLY)
# Alone, so that editing a playbook compiles little.
set_source_files_properties(setup_commands.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Apart, since CLI11 takes long to compile.
add_library(controller_cli STATIC
  command_line.cc file_flags.cc fleet_flags.cc match_flags.cc records_flags.cc serve_flags.cc
  setup_flags.cc)
target_link_libraries(controller_cli PUBLIC controller_commands PRIVATE CLI11::CLI11 common_manual)
