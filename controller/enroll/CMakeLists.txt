set(unit_file ${PROJECT_SOURCE_DIR}/deploy/gpuform-agent.service)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${unit_file})
file(READ ${unit_file} unit)
file(CONFIGURE OUTPUT agent_unit.inc CONTENT "R\"unit(@unit@)unit\"\n" @ONLY)

add_library(controller_enroll STATIC agent_plan.cc enroller.cc host_login.cc
                                     installation.cc scripts.cc)
target_include_directories(controller_enroll PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(controller_enroll PUBLIC controller_transport)
