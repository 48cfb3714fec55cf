add_library(common_report STATIC doctor_text.cc json_report.cc text_layout.cc text_report.cc)
target_link_libraries(common_report PUBLIC common nlohmann_json::nlohmann_json)
