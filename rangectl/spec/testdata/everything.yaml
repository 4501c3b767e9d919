# Every key of the format, in a valid range.
range:
  name: everything
  description: A range that uses each key once.
  schema_version: "0.3"

variables:
  site: { default: "10.20", description: The first half of each address. }
  ssh_port: { type: port, default: 2222, min: 2000, draw: boot }
  pin: { type: int, default: 1, min: 1000, max: 9999, draw: boot }
  wing: { type: choice, default: east, choices: [east, west], draw: boot }
  debug: { default: off }

networks:
  - name: outside
    cidr: "{{site}}.0.0/24"
    mode: nat
    egress:
      allow: [192.0.2.7, "0.0.0.0/0:udp/123", "Mirror.Example.org:tcp/443"]
  - name: office
    cidr: "{{ site }}.1.0/255.255.255.0"
    mode: isolated
    dhcp: true
    pcap: {}
    dns:
      records: [{ name: shop }, { name: files.corp.example, ip: 10.20.1.200 }]
      authoritative: [dc]
      nameservers: [9.9.9.9]
      forwarder: 9.9.9.9
  - name: transit
    cidr: 10.20.2.0/29
    mode: isolated
    gateway: edge
    pcap: { snaplen: 0, filter: not arp }
  - name: plant
    cidr: 10.20.3.0/24
    mode: isolated
  - name: campus
    cidr: 10.20.4.0/24
    mode: routed

routers:
  - name: edge
    interfaces: [{ network: office }, { network: transit }]
    routes: [{ to: 10.20.2.0/23, via: 10.20.2.6 }]
    users: [{ name: admin }]
    acl:
      - { from: shop, to: plc, deny: [tcp/502] }
      - { from: office, to: plant, allow: [tcp/500-510, icmp] }
      - { from: 10.20.1.128/25, to: transit, allow: [] }
  - name: firewall
    os: { type: linux }
    image: acme/firewall:7
    vmm: qemu
    opaque: true
    readiness: { tcp: 443, timeout: 600 }
    interfaces:
      - { network: transit, ip: 10.20.2.6 }
      - { network: plant, ip: 10.20.3.1 }

hosts:
  - name: shop
    hostname: shop_front.
    os: { type: linux, distro: debian, version: "12" }
    image: debian-12
    resources: { cpus: 2, memory_mb: 512 }
    nested_virtualization: true
    interfaces:
      - { network: outside }
      - { network: office, mac: "02:00:00:AA:BB:CC" }
    provisioning:
      - recipe: shop.web
        version: "1.2"
        vars: { port: "{{ssh_port}}", debug: "{{debug}}", banner: "{{wing}} wing, debug {{debug}}" }
    users: [{ name: sam, password: hunter2, groups: [sudo], note: The owner. }]
    services:
      - name: ssh
        port: "{{ssh_port}}"
        version: "9.2"
        package: openssh-server
        credentials: { user: sam, password: hunter2 }
        note: Takes passwords.
    vulnerabilities: [{ id: weak, description: A weak password., cve: CVE-1999-0502, service: ssh }]
    misconfigurations: [{ id: sudo, description: No password for sudo. }]
    data: [{ path: /srv/orders.db, description: Orders., sensitive: true }]
    roles: [storefront]
    scheduled_activity: [{ script: 'jobs\restock.sh', schedule: every 5m, user: sam, note: Noise. }]
  - name: dc
    hostname: controller-one-of-two
    fqdn: dc.corp.example
    os: { type: windows, version: "11" }
    image: windows-11
    resources: { cpus: 2, memory_mb: 4096, disk_gb: 64 }
    hardware: { firmware: uefi-secure, tpm: true }
    defense: { defender: on, firewall: off, windows_update: no }
    interfaces: [{ network: office, ip: 10.20.1.10 }]
  - name: plc
    os: { type: linux }
    image: acme/plc
    opaque: true
    readiness: process
    hardware:
      machine: pc
      nic_model: e1000
      video: vga
      disks: [{ size_gb: 2 }, { source: acme/plc-data, bus: ide }]
    interfaces: [{ network: plant, ip: 10.20.3.50 }]

attacker:
  name: kit
  entry: external
  image: attack
  resources: { cpus: 4, memory_mb: 2048 }
  provisioning: [{ recipe: tools }]
  interfaces: [{ network: outside }, { network: campus }]
  egress: { allow: ["192.0.2.0/24:icmp"] }

defense:
  tier: D2
  description: Logs are gathered.
  telemetry: [{ source: shop, collector: syslog, sink: dc }]

active_directory:
  forest: corp.example
  domains:
    - name: corp.example
      netbios: CORP
      dc: dc
      users: [{ name: svc, password: Winter1, groups: [Backup], spns: [http/shop], note: Roastable. }]
      acls: [{ principal: svc, target: Domain Admins, right: AddMember }]
    - { name: lab.corp.example, netbios: LAB, dc: dc, parent: corp.example }
