---
# A plain reboot would move the clients too, but it cannot refuse while another node is away.
- name: Begin the maintenance
  ansible.builtin.command:
    argv: "{{ [kubemoor_program, 'maintain'] + kubemoor_mode }}"
  check_mode: false
  register: kubemoor_run
  changed_when: true

- name: Reboot
  ansible.builtin.reboot:
    # The default, shutdown, needs D-Bus.
    reboot_command: systemctl reboot
    reboot_timeout: 1800

- name: End the maintenance, once the node is healthy
  ansible.builtin.command:
    argv: ["{{ kubemoor_program }}", maintain, --end]
  changed_when: true
