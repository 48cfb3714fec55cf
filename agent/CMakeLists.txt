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

add_executable(gpuform-agent main.cc doctor_command.cc glibc_compat.cc)
set_source_files_properties(glibc_compat.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpuform-agent PRIVATE
  agent_rpc common_manual common_report CLI11::CLI11 static_openssl)
# Not -static-libgcc: it needs glibc 2.35. Not -static: dlopen would crash.
target_link_options(gpuform-agent PRIVATE -static-libstdc++
                    LINKER:--wrap=arc4random LINKER:--wrap=arc4random_buf)
if(NOT SANITIZE)
  # This would also hide a sanitizer's malloc from the C library.
  target_link_options(gpuform-agent PRIVATE LINKER:--exclude-libs,ALL)
  add_custom_command(TARGET gpuform-agent POST_BUILD
    COMMAND ${PROJECT_SOURCE_DIR}/tools/check-portable $<TARGET_FILE:gpuform-agent> 2.34)
endif()
