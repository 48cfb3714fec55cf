add_library(controller_sources STATIC
  nvidia_add_ons.cc nvidia_manifest.cc
  cache.cc download.cc environment_locker.cc lock_file.cc locker.cc nvidia.cc pip_config.cc pypi.cc
  python_check.cc python_locker.cc python_request.cc python_resolver.cc simple_index.cc
  source_build.cc source_files.cc artifact_provider.cc tar_reader.cc toolkit_pins.cc urls.cc uv.cc
  wheel_archive.cc wheel_cuda.cc wheel_finder.cc wheel_tags.cc broken_requirements.cc
  git_checkout.cc locked_wheels.cc pylock.cc python_project.cc standalone_python.cc
  driver_pins.cc nvidia_compat.cc origins.cc)
target_link_libraries(controller_sources PUBLIC controller_playbook controller_progress proto_origins
                      PRIVATE libcurl nlohmann_json::nlohmann_json ZLIB::ZLIB)
