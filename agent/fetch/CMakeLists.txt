add_library(agent_fetch STATIC blob_fetch.cc download_child.cc download_process.cc)
target_link_libraries(agent_fetch PUBLIC agent_planning PRIVATE static_curl)
