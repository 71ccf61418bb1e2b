# A center, four players and one job, over mutual TLS. See docs/deployment.md.
# The project's name is in .env, as docker-compose 1.29 rejects one here.

x-common: &common
  image: copac:local
  pull_policy: never
  stop_grace_period: 10s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-client: &client
  COPAC_CENTER: center:7070
  COPAC_CERTS: /kit
  no_proxy: center  # Docker may hand the host's proxy to every container

x-operator: &operator
  <<: *common
  environment: *client
  volumes: ["operator-kit:/kit:ro", "reports:/out"]

x-player: &player
  <<: *common
  command: player
  restart: unless-stopped
  depends_on:
    center: {condition: service_healthy}
  environment:
    <<: *client
    COPAC_DATA: /data/table.csv
    COPAC_LABEL: disease
    COPAC_STATE: /state
    COPAC_PRIVACY_LIMIT:  # the host's, if it sets one
  healthcheck:
    test: [CMD, copac, health]
    interval: 10s
    start_period: 30s

services:
  # Issues a kit into each empty volume under /kits, and writes a simulated table into each
  # under /data. It starts as root only to hand those volumes to the image's user.
  certs:
    <<: *common
    build: .
    user: root
    cap_add: [CHOWN, SETGID, SETUID]
    network_mode: none
    entrypoint: [python, -m, copac.deploy.compose]
    restart: unless-stopped
    healthcheck:
      test: [CMD, test, -e, /tmp/ready]
      interval: 5s
      start_period: 30s
    environment:
      CENTER_HOSTS: center localhost 127.0.0.1
    volumes:
      - authority:/kits/authority
      - center-kit:/kits/center
      - operator-kit:/kits/operator
      - north-kit:/kits/north
      - south-kit:/kits/south
      - east-kit:/kits/east
      - west-kit:/kits/west
      - north-data:/data/north
      - south-data:/data/south
      - east-data:/data/east
      - west-data:/data/west

  center:
    <<: *common
    command: center --listen 0.0.0.0:7070 --http 0.0.0.0:7071 --state /state --certs /kit
    restart: unless-stopped
    depends_on:
      certs: {condition: service_healthy}
    ports:
      - 127.0.0.1:${COPAC_PORT:-7070}:7070
      - 127.0.0.1:${COPAC_HTTP_PORT:-7071}:7071
    volumes: ["center-kit:/kit:ro", "center-state:/state"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - r=__import__('urllib.request').request;r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:7071/healthz')
      interval: 5s
      start_period: 30s

  north:
    <<: *player
    volumes: ["north-kit:/kit:ro", "north-data:/data:ro", "north-state:/state"]

  south:
    <<: *player
    volumes: ["south-kit:/kit:ro", "south-data:/data:ro", "south-state:/state"]

  east:
    <<: *player
    volumes: ["east-kit:/kit:ro", "east-data:/data:ro", "east-state:/state"]

  west:
    <<: *player
    volumes: ["west-kit:/kit:ro", "west-data:/data:ro", "west-state:/state"]

  # docker compose run --rm operator status
  operator:
    <<: *operator
    profiles: [operator]

  # Runs one job and exits. `docker compose cp job:/out/. .` fetches its report.
  job:
    <<: *operator
    command: run --sites 4 --out /out
    depends_on:
      center: {condition: service_healthy}

volumes:
  authority:
  center-kit:
  center-state:
  operator-kit:
  reports:
  north-kit:
  north-data:
  north-state:
  south-kit:
  south-data:
  south-state:
  east-kit:
  east-data:
  east-state:
  west-kit:
  west-data:
  west-state:
