add_library(agent_host STATIC
  alternatives.cc apt.cc blobs.cc boot_recovery.cc dnf.cc entry.cc file_classifier.cc file_system.cc
  http.cc identity.cc jit_cache_layout.cc jit_cache_swap.cc ldconfig.cc log.cc machine.cc mounts.cc
  node_lock.cc reserved_paths.cc package_manager.cc reservation.cc safe_path.cc sandbox.cc secrets.cc
  service_control.cc systemd.cc systemd_reload.cc isolation.cc overlays.cc answer_fields.cc
  dnf_keys.cc apt_command.cc dnf_command.cc boot.cc yielding.cc folder_opener.cc tree_listing.cc)
target_link_libraries(agent_host PUBLIC common PRIVATE nlohmann_json::nlohmann_json)
