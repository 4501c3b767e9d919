range: { name: vault, description: A vault that only the jump host can reach. }
networks:
  - { name: outer, cidr: 10.94.1.0/24, mode: isolated }
  - { name: inner, cidr: 10.94.2.0/24, mode: isolated }
hosts:
  - name: jump
    os: { type: linux }
    image: debian-12
    resources: { cpus: 1, memory_mb: 256 }
    interfaces: [{ network: outer, ip: 10.94.1.10 }, { network: inner }]
    provisioning: [{ recipe: console, vars: { account: ops, note: "10.94.2.20 2323 tulip-anvil" } }]
    services: [{ name: console, port: 2323 }]
  - name: vault
    os: { type: linux }
    image: debian-12
    resources: { cpus: 1, memory_mb: 256 }
    interfaces: [{ network: inner, ip: 10.94.2.20 }]
    provisioning: [{ recipe: console, vars: { account: keeper, password: tulip-anvil } }]
    services: [{ name: console, port: 2323 }]
attacker:
  entry: external
  image: router
  resources: { cpus: 1, memory_mb: 128 }
  interfaces: [{ network: outer }]
