add_library(controller_commands STATIC
  adopt_command.cc
  bundle_command.cc
  carry_out.cc
  connections.cc
  console.cc
  drift_commands.cc
  drift_edits.cc
  drift_view.cc
  drift_watch.cc
  enroll_commands.cc
  host_commands.cc
  lock_view.cc
  match_command.cc
  play.cc
  playbook_commands.cc
  repair_command.cc
  revoke_command.cc
  rollout_commands.cc
  rollout_view.cc
  serve_command.cc
  setup_commands.cc
  stack_view.cc
  workspace.cc)
target_link_libraries(controller_commands PUBLIC controller_rollout controller_match common_report
                      PRIVATE controller_adopt controller_bundle controller_enroll
                              controller_repair controller_drift_json controller_monitor
                              controller_watch controller_web)

# Apart, since CLI11 takes long to compile.
add_library(controller_cli STATIC
  command_line.cc file_flags.cc fleet_flags.cc serve_flags.cc setup_flags.cc tool_flags.cc)
target_link_libraries(controller_cli PUBLIC controller_commands PRIVATE CLI11::CLI11 common_manual)
