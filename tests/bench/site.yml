# Ansible's side of the benchmark: 23 small resources, and no verification.
- hosts: all
  gather_facts: false
  vars:
    toolkit: /usr/local/cuda-12.4
  tasks:
    - name: Folders
      file: {path: "{{ item }}", state: directory, mode: "0755", owner: root}
      loop: ["{{ toolkit }}/lib64", "{{ toolkit }}/include", /etc/systemd/system/gpu-job.service.d]
    - name: The default toolkit
      file: {src: "{{ toolkit }}", dest: /usr/local/cuda, state: link}
    - name: The loader's entry
      copy: {content: "/usr/local/cuda/lib64\n", dest: /etc/ld.so.conf.d/cuda.conf, mode: "0644"}
      notify: ldconfig
    - name: Header links
      file: {src: "/usr/local/cuda/include/{{ item }}", dest: "/usr/local/include/{{ item }}", state: link}
      with_sequence: start=1 end=15 format=h%02d.h
    - name: A drop-in
      copy:
        content: "[Service]\nEnvironment=CUDA_HOME=/usr/local/cuda\n"
        dest: /etc/systemd/system/gpu-job.service.d/cuda.conf
        mode: "0644"
      notify: reload
  handlers:
    - {name: ldconfig, command: /sbin/ldconfig}
    - {name: reload, systemd: {daemon_reload: true}}
