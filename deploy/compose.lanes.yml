# Adds a second lane to a new cluster. Its parties have the keys of the first lane's, and state of their own.
#
#   docker compose -f docker-compose.yml -f deploy/compose.lanes.yml up -d

x-lane: &lane
  image: ${MPC_IMAGE:-mpc-runtime}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  healthcheck: {interval: 20s}
  environment:
    MPC_RUNTIME_THREADS: ${MPC_THREADS:-1}
    MPC_RUNTIME_LANE: 1
    MPC_RUNTIME_STATE: /state
  depends_on:
    init: {condition: service_completed_successfully}

services:
  init:
    command: [--addresses, "party0:7100,party1:7101", --addresses, "lane1-party0:7102,lane1-party1:7103"]

  lane1-party0:
    <<: *lane
    volumes: ["party0:/party:ro", "lane1-party0:/state", /cache]
    ports: ["127.0.0.1:${MPC_PORT2:-7102}:7102"]

  lane1-party1:
    <<: *lane
    volumes: ["party1:/party:ro", "lane1-party1:/state", /cache]
    ports: ["127.0.0.1:${MPC_PORT3:-7103}:7103"]

  lane1-party2:
    <<: *lane
    volumes: ["party2:/party:ro", "lane1-party2:/state", /cache]

volumes:
  lane1-party0:
  lane1-party1:
  lane1-party2:
