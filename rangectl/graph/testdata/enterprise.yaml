range: {name: acme-enterprise, description: Thirty guests on five networks.}
networks:
  - {name: internet, cidr: 203.0.113.0/24, mode: nat, egress: {allow: ["pkg.test:tcp/443"]}}
  - {name: dmz, cidr: 10.0.1.0/24, mode: isolated, pcap: {}}
  - {name: office, cidr: 10.0.2.0/24, mode: isolated, dhcp: true, gateway: edge, dns: {records: []}}
  - {name: servers, cidr: 10.0.3.0/24, mode: isolated}
  - {name: plant, cidr: 10.0.4.0/24, mode: isolated}
routers:
  - name: edge
    interfaces: [{network: dmz},{network: office}]
    routes: [{to: 10.0.3.0/24, via: 10.0.2.3}]
    acl:
      - {from: office, to: dmz, allow: [tcp/22, tcp/80, tcp/443, icmp, udp/5000-5010, tcp/8080, tcp/8443]}
      - {from: web-1, to: db-1, allow: [tcp/5432]}
  - name: core
    interfaces: [{network: office},{network: servers},{network: plant}]
    acl:
      - {from: office, to: dc-1, deny: [tcp/3389]}
      - {from: office, to: servers, allow: [tcp/445, tcp/88]}
      - {from: 10.0.1.0/28, to: servers, allow: [tcp/5432]}
attacker: {entry: external, interfaces: [{network: internet}], egress: open}
hosts:
  - {name: proxy, os: {type: linux}, image: nginx, interfaces: [{network: internet},{network: dmz}]}
  - {name: jump, os: {type: linux}, image: debian-12, interfaces: [{network: dmz},{network: plant}]}
  - {name: web-1, os: {type: linux}, image: "registry.example.com/acme/web-golden:1.2", interfaces: [{network: dmz}]}
  - {name: web-2, os: {type: linux}, image: "registry.example.com/acme/web-golden:1.2", interfaces: [{network: dmz}]}
  - {name: web-3, os: {type: linux}, image: "registry.example.com/acme/web-golden:1.2", interfaces: [{network: dmz}]}
  - {name: web-4, os: {type: linux}, image: "registry.example.com/acme/web-golden:1.2", interfaces: [{network: dmz}]}
  - {name: workstation-1, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-2, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-3, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-4, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-5, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-6, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-7, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-8, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-9, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-10, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: workstation-11, os: {type: linux}, image: "debian-12", interfaces: [{network: office}]}
  - {name: db-1, os: {type: linux}, image: "postgres:16", interfaces: [{network: servers}]}
  - {name: db-2, os: {type: linux}, image: "postgres:16", interfaces: [{network: servers}]}
  - {name: db-3, os: {type: linux}, image: "postgres:16", interfaces: [{network: servers}]}
  - {name: dc-1, os: {type: linux}, image: "samba", interfaces: [{network: servers}]}
  - {name: dc-2, os: {type: linux}, image: "samba", interfaces: [{network: servers}]}
  - {name: plc-1, os: {type: linux}, image: "openplc", interfaces: [{network: plant}]}
  - {name: plc-2, os: {type: linux}, image: "openplc", interfaces: [{network: plant}]}
  - {name: plc-3, os: {type: linux}, image: "openplc", interfaces: [{network: plant}]}
  - {name: plc-4, os: {type: linux}, image: "openplc", interfaces: [{network: plant}]}
  - {name: plc-5, os: {type: linux}, image: "openplc", interfaces: [{network: plant}]}
