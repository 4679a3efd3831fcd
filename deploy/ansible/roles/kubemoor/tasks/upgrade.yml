---
- name: Require the version
  ansible.builtin.assert:
    that: kubemoor_kubernetes_version is match('v[0-9]+[.][0-9]+[.][0-9]+')
    fail_msg: Set kubemoor_kubernetes_version to the release of Kubernetes that you want, as in v1.34.3
    quiet: true

- name: Install the new kubeadm
  ansible.builtin.command:
    argv: [sh, -ec, "{{ kubemoor_install_kubeadm }}"]
  changed_when: true
  when: kubemoor_install_kubeadm | length > 0

- name: Upgrade the node in maintenance
  ansible.builtin.command:
    argv: "{{ [kubemoor_program, 'maintain'] + kubemoor_mode + ['--', 'kubeadm', 'upgrade'] + kubemoor_upgrade }}"
  vars:
    kubemoor_upgrade: "{{ ['apply', kubemoor_kubernetes_version, '--yes'] if inventory_hostname == ansible_play_hosts_all[0] else ['node'] }}"
  check_mode: false
  register: kubemoor_run
  changed_when: true

- name: Install the new kubelet
  ansible.builtin.command:
    argv: [sh, -ec, "{{ kubemoor_install_kubelet }}"]
  changed_when: true
  when: kubemoor_install_kubelet | length > 0

- name: Restart the kubelet, which reads the configuration that kubeadm has written
  ansible.builtin.systemd:
    name: kubelet
    state: restarted
    daemon_reload: true
