version: "3.8"
x-range: {checkpoint: true}
services:
  Agent_Box:
    x-default: true
    image: box:${TAG}
    build: {context: ., target: last, args: {VERSION: "${TAG}"}}
    init: true
    command: sh -c 'echo "a b"'
    working_dir: /work
    env_file: app.env
    environment: {B: key, FLAG: "${SAMPLE_METADATA_FLAG}", NOT_SET_ANYWHERE: null}
    cap_add: [sys_ptrace]
    cap_drop: [CAP_MKNOD]
    security_opt: ["seccomp:unconfined"]
    devices: [/dev/net/tun]
    cpus: 1.5
    mem_limit: 0.5gb
    shm_size: 1g
    ulimits: {stack: -1, nofile: {soft: 10, hard: 20}}
    tmpfs: /run:exec
    volumes: ["data:/data", "./site:/site:ro", /anonymous]
    secrets: [key]
    networks: {default: {}, back: {priority: 1}}
    links: ["db:store"]
    extra_hosts: ["a.test:192.0.2.1"]
    ports: ["8080:80", "5900"]
    depends_on:
      db: {condition: service_healthy}
      setup: {condition: service_completed_successfully}
  db:
    image: db
    x-local: true
    runtime: runc
    platform: linux/amd64
    hostname: db.internal
    user: "70:70"
    restart: on-failure:3
    deploy: {resources: {limits: {cpus: "2", memory: 1G, pids: 100}, reservations: {memory: 1m}}}
    healthcheck: {test: ready, interval: 5s, retries: 5}
    networks: {back: {ipv4_address: 172.18.0.2, aliases: [SQL]}}
    expose: [5432]
  setup:
    image: setup
    entrypoint: []
    privileged: true
    tty: true
    network_mode: none
    volumes: [{type: volume, source: data, target: /out, volume: {nocopy: true}}]
  plain: {image: plain, network_mode: bridge, pull_policy: always}
  unused: {image: unused, profiles: [debug]}
networks:
  back: {internal: true, driver: bridge, ipam: {config: [{subnet: 172.18.0.0/24}]}}
volumes: {data: {}}
secrets: {key: {file: ./key}}
