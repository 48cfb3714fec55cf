add_library(agent_rpc STATIC guard.cc server.cc service.cc)
target_link_libraries(agent_rpc PUBLIC agent_engine PRIVATE proto_grpc)
