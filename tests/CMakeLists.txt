find_package(GTest CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
include(GoogleTest)

file(GLOB unit_sources CONFIGURE_DEPENDS common/*.cc agent/*.cc controller/*.cc)
add_executable(unit_tests support.cc ${unit_sources})
set_target_properties(unit_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Optimising the tests would double the time that they take to compile.
target_compile_options(unit_tests PRIVATE -O0)
target_link_libraries(unit_tests PRIVATE
  agent_drift controller_cli GTest::gmock_main OpenSSL::SSL ZLIB::ZLIB)
gtest_discover_tests(unit_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)

add_executable(thread_tests support.cc threads/cache_test.cc threads/engine_test.cc)
set_target_properties(thread_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(thread_tests PRIVATE -O0)
target_link_libraries(thread_tests PRIVATE
  agent_engine controller_sources GTest::gmock_main OpenSSL::SSL ZLIB::ZLIB)
gtest_discover_tests(thread_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST)

add_executable(simulated_agents bench/simulated_agents.cc)
set_target_properties(simulated_agents PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(simulated_agents PRIVATE -O0)
target_link_libraries(simulated_agents PRIVATE
  controller_transport proto_drift_grpc proto_grpc OpenSSL::SSL ZLIB::ZLIB)

# What the end-to-end tests run.
add_custom_target(e2e_programs DEPENDS gpuform gpuform-agent simulated_agents)
add_subdirectory(faults)
add_subdirectory(fuzz)
