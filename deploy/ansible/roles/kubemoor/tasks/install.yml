---
- name: Read the installed packages
  ansible.builtin.package_facts:

- name: Find this node's package
  ansible.builtin.set_fact:
    kubemoor_files: "{{ query('ansible.builtin.fileglob', kubemoor_packages ~ '/' ~ kubemoor_pattern) }}"
  vars:
    kubemoor_debian_architectures: { x86_64: amd64, aarch64: arm64 }
    kubemoor_pattern: >-
      {{ 'kubemoor_*_' ~ kubemoor_debian_architectures[ansible_facts.architecture] ~ '.deb' if ansible_facts.pkg_mgr == 'apt'
      else 'kubemoor-*.' ~ ansible_facts.architecture ~ '.rpm' }}

- name: Require exactly one
  ansible.builtin.assert:
    that: kubemoor_files | length == 1
    fail_msg: "{{ kubemoor_packages }} must hold one package for {{ ansible_facts.architecture }}, and has {{ kubemoor_files | length }}"
    quiet: true

- name: Note its version
  ansible.builtin.set_fact:
    kubemoor_version: "{{ kubemoor_files[0] | basename | regex_search('[0-9]+[.][0-9]+[.][0-9]+') }}"

- name: Install it, unless the node has that version
  when: kubemoor_version not in ansible_facts.packages.kubemoor | default([]) | map(attribute='version')
  vars:
    kubemoor_copy: /var/cache/{{ kubemoor_files[0] | basename }}
  block:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ kubemoor_files[0] }}"
        dest: "{{ kubemoor_copy }}"
        mode: "0644"
      register: kubemoor_install

    - name: Install the .deb
      ansible.builtin.apt:
        deb: "{{ kubemoor_copy }}"
        allow_downgrade: true
      when: ansible_facts.pkg_mgr == "apt" and not ansible_check_mode

    # The file comes from the control machine, and the node need not know the key of the release.
    - name: Install the .rpm
      ansible.builtin.dnf:
        name: "{{ kubemoor_copy }}"
        allow_downgrade: true
        disable_gpg_check: true
      when: ansible_facts.pkg_mgr != "apt" and not ansible_check_mode
  always:
    - name: Remove the copy
      ansible.builtin.file:
        path: "{{ kubemoor_copy }}"
        state: absent

# rpm reports success even where the package's last script has fallen back to the previous release.
- name: Require that the new release runs
  ansible.builtin.command:
    argv: [/usr/bin/kubemoor, --version]
  register: kubemoor_running
  changed_when: false
  failed_when: kubemoor_running.stdout != kubemoor_version
  when: not ansible_check_mode

- name: Look for the command of an archive or of npm
  ansible.builtin.stat:
    path: /usr/local/bin/kubemoor
  register: kubemoor_local

# That one comes first in every PATH. The link stays, since a unit may name it.
- name: Point it at the package's
  ansible.builtin.file:
    path: /usr/local/bin/kubemoor
    src: /usr/bin/kubemoor
    state: link
    force: true
    follow: false
  when: kubemoor_local.stat.exists
