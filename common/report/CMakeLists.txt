add_library(common_report STATIC
  doctor_text.cc host_ranges.cc host_versions.cc json_report.cc text_layout.cc text_report.cc
  version_table.cc version_table_output.cc)
target_link_libraries(common_report PUBLIC common nlohmann_json::nlohmann_json)
