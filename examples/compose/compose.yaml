services:
  default:
    image: debian-12
    init: true
    command: tail -f /dev/null
    networks: [lab]
    depends_on:
      web: { condition: service_healthy }

  web:
    image: debian-12
    working_dir: /srv
    environment:
      FLAG: ${SAMPLE_METADATA_FLAG:-flag-of-no-sample}
    command: sh -c 'echo "$$FLAG" > flag && exec python3 -m http.server 80'
    volumes: ["./site/README:/srv/README:ro"]
    healthcheck:
      test: curl -fs localhost/README
      interval: 5s
      retries: 12
    networks: [lab]

networks:
  lab: { internal: true }
