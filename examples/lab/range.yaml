range: { name: lab, description: One segment, one target, one attacker box. }
networks:
  - { name: lab, cidr: 10.91.10.0/24, mode: isolated }
hosts:
  - name: web
    os: { type: linux }
    image: debian-12
    interfaces: [{ network: lab, ip: 10.91.10.10 }]
attacker:
  interfaces: [{ network: lab, ip: 10.91.10.2 }]
  image: debian-12
  entry: external
  egress: none
