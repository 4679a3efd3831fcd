---
- name: Revert the nodes, a few at a time
  hosts: "{{ kubemoor_hosts | default('all') }}"
  become: true
  # One node goes first, so that a mistake which is the same everywhere costs no more than that.
  serial: "{{ kubemoor_serial | default([1, 5]) }}"
  any_errors_fatal: true
  roles:
    - role: kubemoor
      kubemoor_state: reverted
