add_library(controller_transport STATIC
  agent_client.cc authority.cc enrollment_client.cc tls_diagnosis.cc trust.cc)
target_link_libraries(controller_transport PUBLIC controller_ssh PRIVATE proto_enrollment proto_grpc)
