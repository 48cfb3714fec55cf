file(GLOB assets CONFIGURE_DEPENDS assets/*)
add_custom_command(OUTPUT assets.cc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${assets}" -DOUTPUT=assets.cc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${assets} VERBATIM)

add_library(controller_web STATIC
  access.cc api.cc causes.cc dashboard.cc http_server.cc listener.cc
  ${CMAKE_CURRENT_BINARY_DIR}/assets.cc)
target_link_libraries(controller_web PUBLIC controller_playbook proto_drift
                      PRIVATE controller_drift_json common_report static_microhttpd)
