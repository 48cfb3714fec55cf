# tools/package fills this in, and adds the description and the scripts.
Name: gpuform-agent
Version: @VERSION@
Release: 1
Summary: Changes, verifies and diagnoses a host's CUDA stack
License: LicenseRef-None-Chosen
Packager: @MAINTAINER@
Suggests: gcc-c++

# The program stays the very file that the controller has, so that `gpuform enroll` knows it.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w3.gzdio

%install
cp -a %{_topdir}/files/. %{buildroot}

%files
/usr/bin/gpuform-agent
/usr/lib/systemd/system/gpuform-agent.service
/usr/share/bash-completion/completions/gpuform-agent
/usr/share/zsh/site-functions/_gpuform-agent
%doc /usr/share/man/man1/gpuform-agent.1.gz
%doc /usr/share/doc/gpuform-agent
