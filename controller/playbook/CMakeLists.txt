add_library(controller_playbook STATIC
  inventory.cc inventory_file.cc playbook.cc stack_section.cc yaml.cc)
target_link_libraries(controller_playbook PUBLIC common PRIVATE yaml-cpp)
