find_package(GTest CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
include(GoogleTest)

add_executable(unit_tests
  support.cc
  common/abi_test.cc common/process_test.cc common/text_test.cc common/unpack_test.cc
  agent/entry_test.cc agent/gpus_test.cc agent/link_stub_test.cc agent/loader_config_test.cc
  agent/drift_test.cc agent/loader_model_test.cc agent/packages_test.cc agent/planner_test.cc
  controller/ansible_inventory_test.cc
  controller/inventory_test.cc controller/locker_test.cc controller/playbook_test.cc
  controller/drain_test.cc controller/rollout_store_test.cc controller/scheduler_test.cc
  controller/report_test.cc controller/ssh_config_test.cc
  controller/fleet_test.cc controller/python_playbook_test.cc)
set_target_properties(unit_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Optimising the tests would double the time that they take to compile.
target_compile_options(unit_tests PRIVATE -O0)
target_link_libraries(unit_tests PRIVATE
  agent_drift controller_cli GTest::gmock_main OpenSSL::SSL ZLIB::ZLIB)
gtest_discover_tests(unit_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)

add_executable(simulated_agents bench/simulated_agents.cc)
set_target_properties(simulated_agents PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(simulated_agents PRIVATE -O0)
target_link_libraries(simulated_agents PRIVATE
  controller_transport proto_drift_grpc proto_grpc OpenSSL::SSL ZLIB::ZLIB)
