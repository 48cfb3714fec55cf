add_library(agent_repairing STATIC
  restore_active_stack.cc remedies.cc repair_plan.cc repair_proposal.cc)
target_link_libraries(agent_repairing PUBLIC agent_applying)
