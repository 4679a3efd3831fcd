---
- name: Install the package
  ansible.builtin.include_tasks: install.yml
  when: kubemoor_state == "adopted" and kubemoor_packages | length > 0

- name: Look for the command
  ansible.builtin.stat:
    path: "{{ item }}"
  loop: [/usr/local/bin/kubemoor, /usr/bin/kubemoor]
  register: kubemoor_places

- name: Bring the node to its state
  ansible.builtin.include_tasks: "{{ kubemoor_tasks[kubemoor_state] }}"
  vars:
    kubemoor_tasks: { adopted: adopt.yml, reverted: adopt.yml, upgraded: upgrade.yml, rebooted: reboot.yml }
    kubemoor_found: "{{ kubemoor_places.results | selectattr('stat.exists') | map(attribute='item') | list }}"
    kubemoor_program: "{{ kubemoor_found | first | default('kubemoor') }}"
    kubemoor_mode: "{{ ['--output=json'] + (['--dry-run'] if ansible_check_mode else []) }}"

- name: Show the steps and the warnings
  ansible.builtin.debug:
    msg: "{{ kubemoor_result.actions | map(attribute='summary') | list + kubemoor_result.warnings + kubemoor_result.notes }}"
  vars:
    kubemoor_result: "{{ kubemoor_run.stdout | from_json }}"
  when: kubemoor_run.stdout is defined
