# Third-party libraries. One build must run on many distributions, so all are linked from static
# archives, but for those in shared-libraries.txt.
find_package(Protobuf REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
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

# Where ./run keeps the libraries that it builds.
set(dev_caches "$ENV{GPUFORM_DEV_CACHE}" /var/cache/gpuform-dev "$ENV{XDG_CACHE_HOME}/gpuform-dev"
               "$ENV{HOME}/.cache/gpuform-dev")

# ./run builds liblzma 5.8, which decodes faster than the system's. The search is not cached, so that
# a build folder moves to it once it is there.
unset(ARCHIVE_lzma CACHE)
list(TRANSFORM dev_caches APPEND /liblzma-5.8/lib OUTPUT_VARIABLE lzma_places)
find_library(ARCHIVE_lzma liblzma.a HINTS ${lzma_places} NO_CACHE REQUIRED)

static_group(static_absl ${absl})
static_group(static_protobuf protobuf)
static_group(static_grpc grpc++_reflection grpc++ grpc gpr upb address_sorting re2 cares)
static_group(static_archive archive nettle acl lzma zstd lz4 bz2)
static_group(static_sqlite sqlite3)
static_group(static_yaml yaml-cpp)
static_group(static_microhttpd microhttpd)
find_package(GnuTLS REQUIRED)
target_link_libraries(static_microhttpd INTERFACE GnuTLS::GnuTLS)
# Each program adds OpenSSL and zlib last: the controller shares them with libcurl.
static_group(static_openssl ssl crypto z)
target_link_libraries(static_grpc INTERFACE static_protobuf static_absl)

# The controller loads the host's libcurl, which knows the host's certificate authorities and gets its
# security updates. It is linked against a stub of that, since Debian's would tie it to symbol
# versions that RHEL's lacks. With no ".so" in its name, the stub stays out of its RUNPATH.
set(curl_names ${CMAKE_CURRENT_LIST_DIR}/libcurl-7.76.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${curl_names})
file(STRINGS ${curl_names} curl_functions REGEX "^curl_")
list(TRANSFORM curl_functions REPLACE ".+" "void \\0(void) {}\n")
string(CONCAT curl_stub_source ${curl_functions})
file(CONFIGURE OUTPUT curl_stub.c CONTENT "${curl_stub_source}")
add_library(curl_stub SHARED ${PROJECT_BINARY_DIR}/curl_stub.c)
set_target_properties(curl_stub PROPERTIES SUFFIX "" NO_SONAME ON)
target_link_options(curl_stub PRIVATE LINKER:-soname,libcurl.so.4)
add_library(libcurl INTERFACE)
add_dependencies(libcurl curl_stub)
target_link_libraries(libcurl INTERFACE $<TARGET_FILE:curl_stub>)
target_include_directories(libcurl SYSTEM INTERFACE ${CURL_INCLUDE_DIRS})
# What replaces the deprecated options is newer than 7.76.
target_compile_definitions(libcurl INTERFACE CURL_DISABLE_DEPRECATION)

# A node may have no libcurl, so the agent has a small one linked in.
set(AGENT_LIBCURL_PREFIX "" CACHE PATH "What tools/build-libcurl has built; by default ./run's")
set(curl_places ${AGENT_LIBCURL_PREFIX})
if(NOT curl_places)
  list(TRANSFORM dev_caches APPEND /libcurl-8 OUTPUT_VARIABLE curl_places)
endif()
find_path(curl_prefix lib/libcurl.a PATHS ${curl_places} NO_DEFAULT_PATH NO_CACHE)
if(NOT curl_prefix)
  message(FATAL_ERROR
    "The agent needs a static libcurl. Run `./run build`, which builds it, or run "
    "`tools/build-libcurl DIR` and name that with -DAGENT_LIBCURL_PREFIX=DIR.")
endif()
add_library(static_curl INTERFACE)
target_include_directories(static_curl SYSTEM INTERFACE ${curl_prefix}/include)
target_link_libraries(static_curl INTERFACE ${curl_prefix}/lib/libcurl.a static_openssl)

# ISA-L unpacks wheels.
set(LIBISAL_PREFIX "" CACHE PATH "What tools/build-libisal has built; by default ./run's")
list(TRANSFORM dev_caches APPEND /libisal-2.31 OUTPUT_VARIABLE isal_places)
find_path(isal_prefix lib/libisal.a PATHS ${LIBISAL_PREFIX} ${isal_places} NO_DEFAULT_PATH NO_CACHE)
if(NOT isal_prefix)
  message(FATAL_ERROR
    "gpuform needs a static ISA-L. Run `./run build`, which builds it, or run "
    "`tools/build-libisal DIR` and name that with -DLIBISAL_PREFIX=DIR.")
endif()
add_library(static_isal INTERFACE)
target_include_directories(static_isal SYSTEM INTERFACE ${isal_prefix}/include)
target_link_libraries(static_isal INTERFACE ${isal_prefix}/lib/libisal.a)
# For the notices of the packages.
file(COPY_FILE ${isal_prefix}/LICENSE ${PROJECT_BINARY_DIR}/isa-l.license)

# Debian 12's libssh2 1.10 cannot use RSA keys, so ./run builds 1.11 into its cache. The search is
# not cached, so that a build folder moves to 1.11 once that is there.
set(LIBSSH2_PREFIX "" CACHE PATH "Where libssh2 is installed; by default ./run's, else the system's")
set(ssh2_places ${LIBSSH2_PREFIX})
if(NOT ssh2_places)
  list(TRANSFORM dev_caches APPEND /libssh2-1.11 OUTPUT_VARIABLE ssh2_places)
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

# link_portably(PROGRAM agent|controller) makes a program start on every supported distribution, and
# fails its build if it would not.
function(link_portably program role)
  target_sources(${program} PRIVATE ${PROJECT_SOURCE_DIR}/common/glibc_compat.cc)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/common/glibc_compat.cc
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # Not -static-libgcc: it needs glibc 2.35. Not -static: dlopen would crash.
  target_link_options(${program} PRIVATE -static-libstdc++
                      LINKER:--wrap=arc4random LINKER:--wrap=arc4random_buf)
  if(NOT SANITIZE)
    # A library that the program loads must call its own nettle or zstd, and not the copy that is
    # linked in. This would also hide a sanitizer's malloc from the C library.
    target_link_options(${program} PRIVATE LINKER:--exclude-libs,ALL)
    add_custom_command(TARGET ${program} POST_BUILD
      COMMAND ${PROJECT_SOURCE_DIR}/tools/check-portable ${role} $<TARGET_FILE:${program}>)
  endif()
endfunction()

# use_jemalloc(PROGRAM) replaces the C library's malloc. That one spreads short-lived objects over the
# gaps between thousands of connections, so each host costs more as the fleet grows.
function(use_jemalloc program)
  if(SANITIZE)
    return()
  endif()
  # Shared libraries must call the same malloc, and link_portably hides what comes from an archive.
  find_library(ARCHIVE_jemalloc libjemalloc_pic.a REQUIRED)
  add_custom_command(OUTPUT jemalloc.o DEPENDS ${ARCHIVE_jemalloc}
    COMMAND ${CMAKE_LINKER} --relocatable --whole-archive ${ARCHIVE_jemalloc} -o jemalloc.o)
  target_sources(${program} PRIVATE jemalloc.o)
  foreach(name malloc calloc realloc free aligned_alloc memalign posix_memalign valloc
          malloc_usable_size)
    target_link_options(${program} PRIVATE LINKER:--export-dynamic-symbol=${name})
  endforeach()
endfunction()
