add_library(agent_rpc STATIC
  drift_service.cc enrollment.cc guard.cc installation.cc listener.cc server.cc service.cc
  watchdog.cc)
target_link_libraries(agent_rpc PUBLIC agent_drift PRIVATE proto_drift_grpc proto_enrollment proto_grpc)
