add_library(controller_adopt STATIC
  image.cc image_archive.cc image_stack.cc layers.cc look_alikes.cc playbook_text.cc)
target_link_libraries(controller_adopt PUBLIC controller_sources
                      PRIVATE nlohmann_json::nlohmann_json)
