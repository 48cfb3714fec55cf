add_library(agent_engine STATIC
  blob_writer.cc change.cc change_log.cc collector.cc engine.cc gate.cc goals.cc planner.cc
  rehearsal.cc stack_rules.cc store.cc transaction.cc verifier.cc)
target_link_libraries(agent_engine PUBLIC agent_resources static_sqlite)
