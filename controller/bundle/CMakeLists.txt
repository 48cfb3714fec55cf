add_library(controller_bundle STATIC contents.cc loader.cc manifest.cc writer.cc)
target_link_libraries(controller_bundle PUBLIC controller_sources
                      PRIVATE nlohmann_json::nlohmann_json)
