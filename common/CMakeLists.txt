add_library(common STATIC
  abi.cc catalogue.cc
  certificate.cc components.cc cuda_releases.cc doctor_flags.cc elf.cc elf_symbols.cc file.cc
  findings.cc folder.cc format.cc gpu_packages.cc python_version.cc json_limits.cc mapped_file.cc parallel.cc
  percent_decode.cc process.cc protocol.cc revocations.cc sha256.cc status.cc systemd_notifier.cc text.cc
  unpack.cc url.cc version.cc wheel_labels.cc field_path.cc service_command.cc
  python_requirement.cc compat_note.cc web_url.cc page_cache.cc zip_archive.cc)
target_include_directories(common PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(common PUBLIC proto static_absl static_archive static_isal)
set_source_files_properties(protocol.cc PROPERTIES
  COMPILE_DEFINITIONS GPUFORM_VERSION="${PROJECT_VERSION}")
add_subdirectory(database)
add_subdirectory(manual)
add_subdirectory(report)
