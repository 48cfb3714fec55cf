find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)

add_subdirectory(progress)
add_subdirectory(playbook)
add_subdirectory(sources)
add_subdirectory(match)
add_subdirectory(transport)
add_subdirectory(fleet)
add_subdirectory(cli)

add_executable(gpuform main.cc)
target_link_libraries(gpuform PRIVATE controller_cli OpenSSL::SSL ZLIB::ZLIB)
