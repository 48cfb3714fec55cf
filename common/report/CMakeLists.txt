add_library(common_report STATIC doctor_text.cc json_report.cc page.cc text_report.cc)
target_link_libraries(common_report PUBLIC common nlohmann_json::nlohmann_json)
