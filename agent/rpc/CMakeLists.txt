add_library(agent_rpc STATIC enrollment.cc guard.cc installation.cc listener.cc server.cc service.cc)
target_link_libraries(agent_rpc PUBLIC agent_engine PRIVATE proto_enrollment proto_grpc)
