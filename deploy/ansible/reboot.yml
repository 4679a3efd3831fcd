---
- name: Reboot the control-plane nodes, one at a time
  hosts: "{{ kubemoor_hosts | default('kube_control_plane') }}"
  become: true
  serial: 1
  any_errors_fatal: true
  roles:
    - role: kubemoor
      kubemoor_state: rebooted
