add_library(controller_playbook STATIC
  ansible_files.cc ansible_groups.cc ansible_ini.cc ansible_variables.cc ansible_yaml.cc
  driver_section.cc duration.cc host_patterns.cc inventory.cc inventory_file.cc playbook.cc
  python_section.cc python_spec.cc requires_section.cc rollout_section.cc scalars.cc
  service_section.cc stack_section.cc text_file.cc yaml.cc yaml_document.cc yaml_json.cc
  store_location.cc)
target_link_libraries(controller_playbook PUBLIC common proto_rollout PRIVATE static_yaml)
target_include_directories(controller_playbook SYSTEM PRIVATE ${RAPIDJSON_HEADERS})
