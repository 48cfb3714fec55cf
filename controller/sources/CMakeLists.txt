add_library(controller_sources STATIC
  cache.cc download.cc lock_file.cc locker.cc nvidia.cc pip_config.cc pypi.cc simple_index.cc
  supply.cc)
target_link_libraries(controller_sources PUBLIC controller_playbook controller_progress
                      PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)
