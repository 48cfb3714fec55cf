add_library(agent_resources STATIC
  draft.cc handovers.cc headers.cc link_stub.cc loader.cc toolkit.cc toolkit_build.cc
  toolkit_checks.cc)
target_link_libraries(agent_resources PUBLIC agent_diagnose nlohmann_json::nlohmann_json)
