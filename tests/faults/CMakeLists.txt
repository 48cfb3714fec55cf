set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(faulty_disk OBJECT calls.cc disk.cc room.cc)
# calls.cc stands in for the C library's functions, and must not meet their other declarations.
set_source_files_properties(calls.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(faulty_disk PRIVATE common)
# The model of the disk is where these tests spend their time.
target_compile_options(faulty_disk PRIVATE -O2)

add_executable(faults driver_node.cc explorer.cc judge.cc main.cc scenarios.cc)
target_link_libraries(faults PRIVATE faulty_disk agent_engine static_openssl)
# Each probe starts the program again, thousands of times in all.
target_link_options(faults PRIVATE -static-libstdc++)

add_executable(stand_in stand_in.c)
add_executable(driver_stand_in driver_stand_in.cc)
target_link_libraries(driver_stand_in PRIVATE common static_openssl)
target_link_options(driver_stand_in PRIVATE -static-libstdc++)
add_dependencies(faults stand_in driver_stand_in)
foreach(major 12 13)
  add_library(tiny${major} SHARED tiny.c)
  set_target_properties(tiny${major} PROPERTIES OUTPUT_NAME tiny SUFFIX .so.${major})
  target_compile_options(tiny${major} PRIVATE -fno-sanitize=all)
  target_link_options(tiny${major} PRIVATE -s -fno-sanitize=all)
  add_dependencies(faults tiny${major})
endforeach()
target_compile_options(stand_in PRIVATE -fno-sanitize=all)
target_link_options(stand_in PRIVATE -fno-sanitize=all)

add_dependencies(e2e_programs faults)
