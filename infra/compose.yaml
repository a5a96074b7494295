# One machine: the daily schedule, the endpoint, Redis, Prometheus and Grafana.
#   PROJECT=/path/to/project RANKLINE_TOKEN=... GRAFANA_PASSWORD=... \
#     docker compose -f infra/compose.yaml up
name: rankline

x-rankline: &rankline
  image: rankline:cpu
  build: {context: .., dockerfile: infra/Dockerfile, target: cpu}
  init: true
  restart: unless-stopped
  stop_grace_period: 1m
  shm_size: 2gb # Ray's object store.
  environment:
    RANKLINE_TOKEN: ${RANKLINE_TOKEN:?Set it to the bearer token that callers will send}
  volumes:
    - ${PROJECT:?Set it to the absolute path of the folder that holds rankline.yaml}:/project
  depends_on:
    redis: {condition: service_healthy}

services:
  schedule:
    <<: *rankline
    command: [rankline, schedule, --set, "serve.store=redis://redis:6379/0"]

  serve:
    <<: *rankline
    command: [rankline, serve, --host, 0.0.0.0, --set, "serve.store=redis://redis:6379/0"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8000/healthz"]
      start_period: 2m

  redis:
    image: redis:7.2
    restart: unless-stopped
    # /v1/events promises that an accepted event is on disk.
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set it to the password of Grafana's admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./monitoring/grafana-source.yaml:/etc/grafana/provisioning/datasources/rankline.yaml:ro
      - ./monitoring/grafana-provider.yaml:/etc/grafana/provisioning/dashboards/rankline.yaml:ro
      - ./monitoring/dashboard.json:/var/lib/rankline/dashboard.json:ro

volumes:
  redis:
  prometheus:
