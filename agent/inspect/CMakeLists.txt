add_library(agent_inspect STATIC
  compile_probe.cc load_probe.cc loader_config.cc probes.cc tree_scan.cc)
target_link_libraries(agent_inspect PUBLIC agent_host)
