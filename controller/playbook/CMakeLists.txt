add_library(controller_playbook STATIC
  ansible_files.cc ansible_groups.cc ansible_ini.cc ansible_variables.cc ansible_yaml.cc
  inventory.cc inventory_file.cc playbook.cc stack_section.cc yaml.cc)
target_link_libraries(controller_playbook PUBLIC common PRIVATE yaml-cpp)
