add_library(common STATIC
  certificate.cc components.cc elf.cc file.cc folder.cc format.cc process.cc protocol.cc sha256.cc
  status.cc text.cc unpack.cc version.cc)
target_include_directories(common PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(common PUBLIC proto static_absl static_archive)
set_source_files_properties(protocol.cc PROPERTIES
  COMPILE_DEFINITIONS GPUFORM_VERSION="${PROJECT_VERSION}")
