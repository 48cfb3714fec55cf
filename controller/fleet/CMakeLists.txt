add_library(controller_fleet STATIC
  fleet.cc fleet_apply.cc fleet_plan.cc node_session.cc reboot_timer.cc request_pool.cc)
target_link_libraries(controller_fleet PUBLIC controller_sources controller_transport)
