---
# In check mode the package may be missing still. A node with no kubemoor has nothing to revert.
- name: Adopt or revert the node
  ansible.builtin.command:
    argv: "{{ [kubemoor_program] + kubemoor_commands[kubemoor_state] + kubemoor_mode }}"
  vars:
    kubemoor_flags:
      - "{{ '--kubespray' if kubemoor_kubespray | bool else '' }}"
      - "{{ '--server=' ~ kubemoor_servers | join(',') if kubemoor_servers is not string and kubemoor_servers else '' }}"
      - "{{ '--server=' ~ kubemoor_servers if kubemoor_servers is string and kubemoor_servers else '' }}"
      - "{{ '--listen=' ~ kubemoor_listen if kubemoor_listen else '' }}"
      - "{{ '--metrics-listen=' ~ kubemoor_metrics_listen if kubemoor_metrics_listen else '' }}"
    kubemoor_commands:
      adopted: "{{ ['adopt', 'node'] + kubemoor_flags | select | list }}"
      reverted: [revert, node]
  check_mode: false
  register: kubemoor_run
  changed_when: (kubemoor_run.stdout | default("{}", true) | from_json).changed | default(false)
  when:
    - not (ansible_check_mode and kubemoor_install | default({}) is changed)
    - kubemoor_state == "adopted" or kubemoor_found | length > 0
