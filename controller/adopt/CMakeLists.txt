add_library(controller_adopt STATIC
  host_groups.cc image.cc image_archive.cc image_stack.cc layers.cc playbook_text.cc)
target_link_libraries(controller_adopt PUBLIC controller_sources
                      PRIVATE nlohmann_json::nlohmann_json)
