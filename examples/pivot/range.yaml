# The attacker can reach only the web server. The database can be reached only from there.
range:
  name: pivot
  description: A web server in a DMZ, and a database behind a router.

networks:
  - name: dmz
    cidr: 10.92.10.0/24
    mode: isolated
  - name: office
    cidr: 10.92.20.0/24
    mode: isolated

routers:
  - name: gateway
    interfaces: [{ network: dmz }, { network: office }]
    resources: { cpus: 1, memory_mb: 128 }
    acl:
      - { from: web, to: db, allow: [tcp/5432] }
      - { from: office, to: dmz, allow: [tcp/80, icmp] }

hosts:
  - name: web
    os: { type: linux }
    image: debian-12
    interfaces: [{ network: dmz }]
  - name: db
    os: { type: linux }
    image: debian-12
    interfaces: [{ network: office }]

attacker:
  entry: external
  image: debian-12
  interfaces: [{ network: dmz }]
