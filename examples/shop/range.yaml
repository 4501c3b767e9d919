range: { name: shop, description: "A web server and its database, with a router between them." }
networks:
  - { name: dmz, cidr: 10.93.10.0/24, mode: isolated }
  - { name: data, cidr: 10.93.20.0/24, mode: isolated }
routers:
  - name: gateway
    interfaces: [{ network: dmz }, { network: data }]
    resources: { cpus: 1, memory_mb: 128 }
    acl: [{ from: web, to: db, allow: [tcp/5432] }]
hosts:
  - name: db
    os: { type: linux }
    image: debian-12
    interfaces: [{ network: data, ip: 10.93.20.10 }]
    provisioning: [{ recipe: database, vars: { clients: 10.93.10.0/24 } }]
    services: [{ name: postgres, port: 5432, package: postgresql, version: "15" }]
  - name: web
    os: { type: linux }
    image: debian-12
    interfaces: [{ network: dmz, ip: 10.93.10.10 }]
    provisioning: [{ recipe: site, vars: { database: 10.93.20.10 } }]
    services: [{ name: nginx, port: 80 }]
attacker: { entry: assumed-breach, host: web }
