# Each layer links only the one below it.
add_subdirectory(host)
add_subdirectory(inspect)
add_subdirectory(diagnose)
add_subdirectory(doctor)
add_subdirectory(state)
add_subdirectory(resources)
add_subdirectory(planning)
add_subdirectory(verifying)
add_subdirectory(applying)
add_subdirectory(repairing)
add_subdirectory(engine)
add_subdirectory(drift)
add_subdirectory(rpc)

add_executable(gpuform-agent main.cc doctor_command.cc)
target_link_libraries(gpuform-agent PRIVATE
  agent_rpc common_manual common_report CLI11::CLI11 static_openssl)
link_portably(gpuform-agent agent)
