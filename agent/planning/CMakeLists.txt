add_library(agent_planning STATIC
  installed_versions.cc node_policy.cc permission.cc plan_report.cc planner.cc preflight.cc
  request_intent.cc request_validation.cc)
target_link_libraries(agent_planning PUBLIC agent_resources PRIVATE nlohmann_json::nlohmann_json static_yaml)
