# Three linked brokers, on ports 7000 to 7002 of the host's loopback.
# They are open to all. Before you publish their ports further, see docs/reference/security.md.
# Untested with a Docker engine: only `docker compose config` has checked it.
name: trefoil

x-broker: &broker
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    TREFOIL_BROKER_BROKERS: broker-1:7000,broker-2:7000,broker-3:7000
  healthcheck:
    test: [CMD, trefoil, cluster]
    interval: 10s
    timeout: 6s
  restart: unless-stopped

services:
  broker-1:
    <<: *broker
    volumes: ["data-1:/data"]
    ports: ["127.0.0.1:7000:7000/tcp", "127.0.0.1:7000:7000/udp"]
  broker-2:
    <<: *broker
    volumes: ["data-2:/data"]
    ports: ["127.0.0.1:7001:7000/tcp", "127.0.0.1:7001:7000/udp"]
  broker-3:
    <<: *broker
    volumes: ["data-3:/data"]
    ports: ["127.0.0.1:7002:7000/tcp", "127.0.0.1:7002:7000/udp"]

volumes:
  data-1:
  data-2:
  data-3:
