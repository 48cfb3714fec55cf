add_library(controller_ssh STATIC
  agent_uploader.cc channel.cc config_file.cc host_key.cc known_hosts.cc logins.cc prompter.cc
  root_shell.cc session.cc ssh_transport.cc target.cc user_auth.cc)
target_link_libraries(controller_ssh PUBLIC controller_playbook PRIVATE libssh2)
