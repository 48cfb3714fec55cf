add_library(agent_repairing STATIC
  remedies.cc repair_node.cc repair_plan.cc repair_proposal.cc restore_active_stack.cc)
target_link_libraries(agent_repairing PUBLIC agent_applying)
