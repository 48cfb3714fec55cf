# tools/package fills this in, and adds the description and the scripts.
Name: gpuform
Version: @VERSION@
Release: 1
Summary: Makes the CUDA stack of GPU hosts match a playbook
License: LicenseRef-None-Chosen
Packager: @MAINTAINER@
# rpmbuild adds the libraries by their sonames, so libcurl-minimal will do as well as libcurl.
Requires: gpuform-agent = @VERSION@-1
Recommends: ca-certificates, python3-pip
Suggests: libpq

%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w3.gzdio

%install
cp -a %{_topdir}/files/. %{buildroot}

%files
/usr/bin/gpuform
/usr/lib/systemd/system/gpuform-serve.service
/usr/share/bash-completion/completions/gpuform
/usr/share/gpuform
/usr/share/zsh/site-functions/_gpuform
%doc /usr/share/man/man1/gpuform.1.gz
%doc /usr/share/doc/gpuform
