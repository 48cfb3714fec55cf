set(targets agent_targets.cc controller_targets.cc fuzzer.cc playbook_targets.cc)
set(libraries agent_drift controller_adopt controller_bundle controller_match controller_ssh)

# The ordinary build compiles the targets too, for its warnings and for the linters.
add_library(fuzz_targets OBJECT ${targets})
target_link_libraries(fuzz_targets PRIVATE ${libraries})

# tools/fuzz builds `fuzzer`. Clang compiles only the parsers again, and the linker takes those before
# it looks in the ordinary libraries.
file(GLOB parsers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/controller/playbook/*.cc)
list(APPEND parsers
  agent/drift/package_logs.cc agent/planning/node_policy.cc agent/host/alternatives.cc
  agent/host/apt.cc agent/host/dnf.cc agent/host/dnf_keys.cc agent/host/http.cc
  agent/host/secrets.cc agent/ninja/build_file.cc agent/ninja/logs.cc
  agent/inspect/direct_url.cc agent/inspect/existing_toolkit.cc agent/inspect/gpu_code.cc
  agent/inspect/gpus.cc agent/inspect/jit_caches.cc agent/inspect/launch.cc
  agent/inspect/loader_config.cc agent/inspect/package_sources.cc agent/inspect/processes.cc
  agent/inspect/python_environment.cc agent/inspect/python_location.cc agent/inspect/releases.cc
  agent/inspect/shell_script.cc agent/inspect/unit_file.cc agent/inspect/unit_syntax.cc
  agent/inspect/ports.cc agent/inspect/dropped_variables.cc agent/inspect/conda_records.cc
  agent/inspect/cdi_specs.cc agent/inspect/compose_file.cc agent/inspect/container_command.cc
  agent/inspect/docker_daemon.cc agent/inspect/document.cc agent/inspect/podman_store.cc
  agent/inspect/host_settings.cc agent/inspect/initramfs.cc agent/inspect/kernel_log.cc
  agent/inspect/loader_trace.cc common/python_requirement.cc
  agent/inspect/unit_confinement.cc common/python_version.cc
  agent/host/answer_fields.cc common/field_path.cc agent/inspect/build_label.cc
  agent/resources/link_stub.cc common/abi.cc common/cuda_releases.cc common/elf.cc
  common/compat_note.cc common/elf_symbols.cc
  common/json_limits.cc common/percent_decode.cc common/revocations.cc
  common/text.cc common/unpack.cc common/url.cc common/version.cc common/wheel_labels.cc
  common/web_url.cc common/zip_archive.cc agent/resources/wheel_layout.cc
  controller/adopt/image.cc controller/adopt/image_archive.cc controller/adopt/layers.cc
  controller/bundle/manifest.cc controller/match/symbol_tables.cc controller/sources/lock_file.cc
  controller/sources/nvidia.cc controller/sources/pip_config.cc controller/sources/pylock.cc
  controller/sources/nvidia_add_ons.cc controller/sources/nvidia_manifest.cc
  controller/sources/python_resolver.cc controller/sources/simple_index.cc
  controller/sources/tar_reader.cc controller/sources/toolkit_pins.cc
  controller/sources/wheel_archive.cc controller/sources/wheel_tags.cc controller/ssh/config_file.cc
  controller/ssh/known_hosts.cc controller/ssh/target.cc)
list(TRANSFORM targets PREPEND tests/fuzz/)

foreach(source IN LISTS parsers targets)
  cmake_path(GET source PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} name)
  list(APPEND units ${name})
  string(APPEND text_of_${name} "#include \"${source}\"\n")
endforeach()
list(REMOVE_DUPLICATES units)

set(clang clang++-19)
foreach(name IN LISTS units)
  file(CONFIGURE OUTPUT ${name}.cxx CONTENT "${text_of_${name}}")
  add_custom_command(OUTPUT ${name}.o
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${clang} -std=c++20 -O1 -gline-tables-only -w -DNDEBUG
            -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr
            -fno-sanitize-recover=all -I${PROJECT_SOURCE_DIR} -isystem ${PROJECT_BINARY_DIR}/proto
            -isystem ${isal_prefix}/include -MD -MF ${name}.o.d -c ${name}.cxx -o ${name}.o
    DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${name}.cxx proto_facts proto_file_list proto_rollout
    DEPFILE ${name}.o.d VERBATIM)
  list(APPEND objects ${name}.o)
endforeach()

set(CMAKE_CXX_LINK_EXECUTABLE
  "${clang} -fsanitize=fuzzer,address,undefined <LINK_FLAGS> <OBJECTS> -o <TARGET> <LINK_LIBRARIES>")
add_executable(fuzzer EXCLUDE_FROM_ALL ${objects})
set_target_properties(fuzzer PROPERTIES
  LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(fuzzer PRIVATE LINKER:--allow-multiple-definition)
target_link_libraries(fuzzer PRIVATE ${libraries} OpenSSL::SSL ZLIB::ZLIB)
