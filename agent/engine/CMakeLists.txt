add_library(agent_engine STATIC
  adoption.cc engine.cc plan_preview.cc serving_watch.cc)
target_link_libraries(agent_engine PUBLIC agent_repairing)
