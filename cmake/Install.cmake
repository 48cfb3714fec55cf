# What `cmake --install` and the packages hold. Each program is a component of its own name.

# install_generated(PROGRAM KIND FOLDER NAME) installs what `PROGRAM generate KIND` prints.
function(install_generated program kind folder name)
  install(CODE "
    set(made \"${PROJECT_BINARY_DIR}/${program}.${kind}\")
    execute_process(COMMAND \"$<TARGET_FILE:${program}>\" generate ${kind}
                    OUTPUT_FILE \"\${made}\" COMMAND_ERROR_IS_FATAL ANY)
    file(INSTALL \"\${made}\" DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${folder}\" RENAME ${name}
         PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
    file(REMOVE \"\${made}\")" COMPONENT ${program})
endfunction()

function(install_program program unit)
  install(TARGETS ${program} DESTINATION bin COMPONENT ${program})
  install(FILES deploy/${unit} DESTINATION lib/systemd/system COMPONENT ${program})
  install_generated(${program} man share/man/man1 ${program}.1)
  install_generated(${program} bash share/bash-completion/completions ${program})
  install_generated(${program} zsh share/zsh/site-functions _${program})
endfunction()

install_program(gpuform-agent gpuform-agent.service)
install_program(gpuform gpuform-serve.service)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME gpuform)
install(DIRECTORY playbooks DESTINATION share/gpuform FILES_MATCHING PATTERN *.yaml)
install(FILES schema/playbook.schema.json deploy/cloud-init.yaml deploy/gpuform-alerts.yml
        DESTINATION share/gpuform)
install(FILES deploy/postgresql.sql deploy/prometheus.yml deploy/serve.env
        DESTINATION share/gpuform)
# Not in bin, where kubectl would take two of them for its plug-ins.
install(PROGRAMS deploy/kubectl-drain deploy/kubectl-resume deploy/slurm-drain deploy/slurm-resume
        DESTINATION share/gpuform/drain)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/doc/gpuform)
install(DIRECTORY docs DESTINATION share/doc/gpuform)
