cmake_minimum_required(VERSION 3.25)
project(gpuform VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections -fstack-protector-strong)
add_link_options(LINKER:--gc-sections LINKER:-z,relro,-z,now)
option(BUILD_TESTING "Build the unit tests" ON)

include(cmake/Dependencies.cmake)
include(cmake/Sanitize.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(agent)
add_subdirectory(controller)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)
