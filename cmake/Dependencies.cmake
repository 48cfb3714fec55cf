# Third-party libraries. The agent must be one file, and the controller starts faster without
# gRPC's hundred shared objects, so whatever both use is linked from static archives.
find_package(Protobuf REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_path(RAPIDJSON_HEADERS rapidjson/encodedstream.h REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# static_group(NAME LIBRARY...) defines a target of archives that may refer to each other.
function(static_group name)
  set(archives)
  foreach(library IN LISTS ARGN)
    find_library(ARCHIVE_${library} lib${library}.a REQUIRED)
    list(APPEND archives ${ARCHIVE_${library}})
  endforeach()
  list(JOIN archives "," archives)
  add_library(${name} INTERFACE)
  target_link_libraries(${name} INTERFACE "$<LINK_GROUP:RESCAN,${archives}>")
endfunction()

find_library(ABSL_STATUS libabsl_status.a REQUIRED)
cmake_path(GET ABSL_STATUS PARENT_PATH absl_folder)
file(GLOB absl RELATIVE ${absl_folder} ${absl_folder}/libabsl_*.a)
list(TRANSFORM absl REPLACE "^lib(.*)\\.a$" "\\1")

static_group(static_absl ${absl})
static_group(static_protobuf protobuf)
static_group(static_grpc grpc++_reflection grpc++ grpc gpr upb address_sorting re2 cares)
static_group(static_archive archive nettle acl lzma zstd lz4 bz2)
static_group(static_sqlite sqlite3)
static_group(static_yaml yaml-cpp)
# Each program adds OpenSSL and zlib last: the controller shares them with libcurl.
static_group(static_openssl ssl crypto z)
target_link_libraries(static_grpc INTERFACE static_protobuf static_absl)

# Debian 12's libssh2 1.10 cannot use RSA keys, so ./run builds 1.11 into its cache. The search is
# not cached, so that a build folder moves to 1.11 once that is there.
set(LIBSSH2_PREFIX "" CACHE PATH "Where libssh2 is installed; by default ./run's, else the system's")
set(ssh2_places ${LIBSSH2_PREFIX})
if(NOT ssh2_places)
  set(ssh2_places "$ENV{GPUFORM_DEV_CACHE}" /var/cache/gpuform-dev "$ENV{XDG_CACHE_HOME}/gpuform-dev"
                  "$ENV{HOME}/.cache/gpuform-dev")
  list(TRANSFORM ssh2_places APPEND /libssh2-1.11)
endif()
find_path(ssh2_headers libssh2.h HINTS ${ssh2_places} PATH_SUFFIXES include NO_CACHE REQUIRED)
find_library(ssh2_library ssh2 HINTS ${ssh2_places} PATH_SUFFIXES lib NO_CACHE REQUIRED)
file(STRINGS ${ssh2_headers}/libssh2.h ssh2_version REGEX "define LIBSSH2_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+" ssh2_version "${ssh2_version}")
if(ssh2_version VERSION_LESS 1.11)
  message(FATAL_ERROR
    "gpuform needs libssh2 1.11 or later to use RSA keys, and ${ssh2_headers} has ${ssh2_version}. "
    "Run `./run build`, which builds it, or name another with -DLIBSSH2_PREFIX=DIR.")
endif()
add_library(libssh2 INTERFACE)
target_include_directories(libssh2 SYSTEM INTERFACE ${ssh2_headers})
target_link_libraries(libssh2 INTERFACE ${ssh2_library})
# libcurl loads the system's libssh2. Hiding this copy's symbols keeps it from calling a mix of both.
target_link_options(libssh2 INTERFACE LINKER:--exclude-libs,libssh2.a)
