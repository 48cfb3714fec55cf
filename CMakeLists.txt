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

# Most of a file's compile time goes on protobuf's and the standard library's templates, so a folder's
# files are compiled together. A private name must therefore be unique in its folder.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>
                    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)

add_subdirectory(common)
add_subdirectory(agent)
add_subdirectory(controller)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)
