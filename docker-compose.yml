# Three parties on one machine. docs/containers.md explains the rest.
#
#   docker compose up -d
#   docker compose run --rm client demo --cluster /cluster

x-container: &container
  image: ${MPC_IMAGE:-mpc-runtime}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-party: &party
  <<: *container
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  healthcheck: {interval: 20s}  # each check starts Python, on cores that the parties share
  environment:
    MPC_RUNTIME_THREADS: ${MPC_THREADS:-1}
  depends_on:
    init: {condition: service_completed_successfully}

# Makes each member's key in that member's volume, the first time. The client's cluster file is written last.
x-init: &init
  <<: *container
  build:
    context: .
    args:
      BASE_IMAGE: ${BASE_IMAGE:-python:3.13-slim}
  entrypoint: [sh, -c, 'test -f /cluster/client/cluster.toml || mpc-runtime init /cluster "$$@"', sh]
  network_mode: none
  healthcheck: {disable: true}

x-client: &client
  <<: *container
  profiles: [client]
  command: [status, /cluster/client]
  healthcheck: {disable: true}

services:
  init:
    <<: *init
    command: [--addresses, "party0:7100,party1:7101"]
    volumes:
      - cluster:/cluster
      - party0:/cluster/party0
      - party1:/cluster/party1
      - party2:/cluster/party2
      - owner:/cluster/owner
      - client:/cluster/client

  party0:
    <<: *party
    volumes: ["party0:/party", /cache]
    ports: ["127.0.0.1:${MPC_PORT0:-7100}:7100"]

  party1:
    <<: *party
    volumes: ["party1:/party", /cache]
    ports: ["127.0.0.1:${MPC_PORT1:-7101}:7101"]

  # The helper dials out, and has no port.
  party2:
    <<: *party
    volumes: ["party2:/party", /cache]

  client:
    <<: *client
    volumes: ["owner:/cluster/owner", "client:/cluster/client", /cache]
    depends_on:
      party0: {condition: service_healthy}
      party1: {condition: service_healthy}
      party2: {condition: service_healthy}

  # A second cluster, of two parties and no helper:
  #
  #   docker compose --profile 2pc up -d pair0 pair1
  #   docker compose --profile 2pc run --rm pair-client demo --cluster /cluster
  #
  # With MPC_PAIR_PROTOCOL=2pc-dealer set before it has keys, pair-client is also its dealer.
  pair-init:
    <<: *init
    profiles: [2pc]
    command: [--protocol, "${MPC_PAIR_PROTOCOL:-2pc}", --addresses, "pair0:7100,pair1:7101"]
    volumes:
      - pair-cluster:/cluster
      - pair0:/cluster/party0
      - pair1:/cluster/party1
      - pair-dealer:/cluster/dealer
      - pair-owner:/cluster/owner
      - pair-client:/cluster/client

  pair0: &pair
    <<: *party
    profiles: [2pc]
    volumes: ["pair0:/party", /cache]
    depends_on:
      pair-init: {condition: service_completed_successfully}

  pair1:
    <<: *pair
    volumes: ["pair1:/party", /cache]

  pair-client:
    <<: *client
    volumes: ["pair-dealer:/cluster/dealer", "pair-owner:/cluster/owner", "pair-client:/cluster/client", /cache]
    depends_on:
      pair0: {condition: service_healthy}
      pair1: {condition: service_healthy}

  # A third cluster, in which the model's owner runs the only server and each client is the other party:
  #
  #   docker compose --profile 2pc-owner up -d server
  #   docker compose --profile 2pc-owner run --rm server-client demo --cluster /cluster
  server-init:
    <<: *init
    profiles: [2pc-owner]
    command: [--protocol, 2pc-owner, --addresses, "server:7100"]
    volumes:
      - server-cluster:/cluster
      - server:/cluster/party0
      - server-owner:/cluster/owner
      - server-client:/cluster/client

  server:
    <<: *party
    profiles: [2pc-owner]
    volumes: ["server:/party", /cache]
    depends_on:
      server-init: {condition: service_completed_successfully}

  server-client:
    <<: *client
    volumes: ["server-owner:/cluster/owner", "server-client:/cluster/client", /cache]
    depends_on:
      server: {condition: service_healthy}

networks:
  default:
    driver_opts:
      com.docker.network.driver.mtu: 65000  # nothing leaves this machine, and small packets cost the parties time

volumes:
  cluster:
  party0:
  party1:
  party2:
  owner:
  client:
  pair-cluster:
  pair0:
  pair1:
  pair-dealer:
  pair-owner:
  pair-client:
  server-cluster:
  server:
  server-owner:
  server-client:
