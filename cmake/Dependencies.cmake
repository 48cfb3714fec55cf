# Third-party libraries. The agent must be one file, and the controller starts faster without
# gRPC's hundred shared objects, so whatever both use is linked from static archives.
find_package(Protobuf REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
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
# Each program adds OpenSSL and zlib last: the controller shares them with libcurl.
static_group(static_openssl ssl crypto z)
target_link_libraries(static_grpc INTERFACE static_protobuf static_absl)
