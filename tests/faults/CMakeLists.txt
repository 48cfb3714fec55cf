set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(faults calls.cc disk.cc explorer.cc judge.cc main.cc room.cc scenarios.cc)
# These spend their time in the engine, and optimising them would double the time to compile.
set_source_files_properties(explorer.cc judge.cc main.cc scenarios.cc PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(faults PRIVATE agent_engine static_openssl)
# Each probe starts the program again, thousands of times in all.
target_link_options(faults PRIVATE -static-libstdc++)

add_executable(stand_in stand_in.c)
add_dependencies(faults stand_in)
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
