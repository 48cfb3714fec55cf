add_library(agent_inspect STATIC
  compile_probe.cc existing_toolkit.cc gpus.cc load_probe.cc loader_config.cc nvml_probe.cc
  probes.cc toolkit_users.cc tree_scan.cc)
target_link_libraries(agent_inspect PUBLIC agent_host nlohmann_json::nlohmann_json)
