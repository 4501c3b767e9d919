# As many of Compose's keys as fit in one project. task.py runs it under Docker and under rangectl.
x-small: &small {mem_limit: 128m, stop_grace_period: 0s, x-local: true}

services:
  Shell:
    <<: *small
    x-default: true
    image: router
    init: true
    command: tail -f /dev/null
    hostname: box
    working_dir: /made/for/it
    env_file: service.env
    environment: {OVERRIDDEN: key, EMPTY: "", FLAG: "${SAMPLE_METADATA_THE_FLAG}", DOLLAR: "$$x ${UNSET-default}"}
    extra_hosts: ["extra.test:192.0.2.7"]
    ulimits: {nofile: {soft: 1000, hard: 2000}, stack: -1}
    sysctls: {net.core.somaxconn: 777}
    shm_size: 32m
    tmpfs: ["/scratch:size=1m", "/tools:exec,mode=700"]
    volumes: ["./site:/site:ro", "./site/index.html:/etc/motd:ro", "shared:/shared"]
    configs: [{source: note, target: /etc/note}]
    networks: [default, back]
    depends_on:
      web_1: {condition: service_healthy}
      once: {condition: service_completed_successfully}

  web_1:
    <<: *small
    image: differential
    entrypoint: httpd -f -p 80 -h /site
    user: bob:staff
    group_add: [wheel, "4242"]
    read_only: true
    cap_drop: [ALL]
    cap_add: [net_raw]
    security_opt: ["no-new-privileges:true"]
    volumes: ["./site:/site:ro"]
    healthcheck: {test: wget -qO- 127.0.0.1, interval: 1s}
    networks:
      back: {aliases: [www.example.test], ipv4_address: 10.77.0.80}

  # Its user, directory, entrypoint, volume and health check are its image's.
  offline:
    <<: *small
    image: differential
    command: ["a b", "c,d", ""]
    tty: true
    stdin_open: true
    environment: [FROM_IMAGE]
    network_mode: none
    volumes: ["shared:/data"]
    depends_on: {once: {condition: service_completed_successfully}}

  once:
    <<: *small
    image: differential
    entrypoint: ["sh", "-c", "echo once > /data/once"]
    healthcheck: {disable: true}
    network_mode: none
    volumes: ["shared:/data"]

  # It fails the first time, and is restarted on the same disk.
  power:
    <<: *small
    image: router
    entrypoint: ["sh", "-c", "echo run >> /runs; [ $$(wc -l < /runs) = 2 ] && exec sleep 9999"]
    healthcheck: {test: "[ $$(wc -l < /runs) = 2 ]", interval: 1s, retries: 100}
    restart: on-failure
    privileged: true
    volumes: ["own:/own", "shared:/shared"]

configs:
  note: {content: "a note\n"}
volumes: {shared: {}, own: {}}
networks:
  back: {internal: true, ipam: {config: [{subnet: 10.77.0.0/24}]}}
