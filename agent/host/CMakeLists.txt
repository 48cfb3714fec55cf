add_library(agent_host STATIC entry.cc log.cc machine.cc node_lock.cc sandbox.cc)
target_link_libraries(agent_host PUBLIC common)
