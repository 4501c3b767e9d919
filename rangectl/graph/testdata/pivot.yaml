range: {name: pivot, description: A web server in front of a database.}
networks:
  - {name: front, cidr: 10.0.0.0/24, mode: isolated}
  - {name: back, cidr: 10.0.1.0/24, mode: isolated}
hosts:
  - {name: web, os: {type: linux}, image: nginx, interfaces: [{network: front}, {network: back}]}
  - {name: db, os: {type: linux}, image: "postgres:16", interfaces: [{network: back}]}
attacker: {entry: external, interfaces: [{network: front}]}
