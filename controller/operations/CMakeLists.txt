add_library(controller_operations STATIC
  adopt.cc
  apply.cc
  connections.cc
  drift.cc
  enroll.cc
  loaded_playbook.cc
  lock.cc
  records.cc
  repair.cc
  revoke.cc
  roll_out.cc
  rollout_control.cc
  serve.cc
  workspace.cc
  change_records.cc
  host_records.cc)
target_link_libraries(controller_operations
  PUBLIC controller_bundle controller_enroll controller_rollout
  PRIVATE controller_adopt controller_monitor controller_repair controller_watch controller_web)
