add_library(agent_driver STATIC
  apt_packager.cc bring_up.cc daemons.cc deb_repack.cc dkms.cc dnf_packager.cc file_archive.cc
  holders.cc install.cc install_rehearsal.cc kernels.cc load_guard.cc modules.cc naming.cc
  obstacles.cc packager.cc parameters.cc programs.cc runfile.cc secure_boot.cc)
target_link_libraries(agent_driver PUBLIC agent_inspect agent_state PRIVATE proto_rehearsal)
