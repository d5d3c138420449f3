# docs/operations/containers.md explains how to use this. Set POSTGRES_PASSWORD and FLOWER_PASSWORD first, in .env for example.
name: pgcrawl

x-environment: &environment
  PGCRAWL_DATABASE_URL: postgresql://pgcrawl@postgres/pgcrawl
  PGCRAWL_BROKER_URL: redis://broker:6379/0
  PGCRAWL_HEARTBEAT_FILE: heartbeat
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}

x-app: &app
  build: .
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    broker:
      condition: service_healthy
    migrate:
      condition: service_completed_successfully
  healthcheck:
    test: ["CMD-SHELL", "find heartbeat -newermt '-30 seconds' | grep -q ."]
    interval: 10s
    start_period: 30s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256m
    environment:
      POSTGRES_USER: pgcrawl
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    volumes:
      - postgres:/var/lib/postgresql/data
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    healthcheck:
      # Over TCP, because the server that sets the database up answers on its socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "pgcrawl"]
      interval: 2s
      retries: 30

  broker:
    image: valkey/valkey:8
    restart: unless-stopped
    # Messages are only hints, so nothing is saved.
    command: ["valkey-server", "--save", ""]
    healthcheck:
      test: ["CMD", "valkey-cli", "ping"]
      interval: 2s
      retries: 30

  migrate:
    build: .
    restart: on-failure:3
    environment: *environment
    command: ["pgcrawl", "migrate"]
    depends_on:
      postgres:
        condition: service_healthy

  beat:
    <<: *app
    command: ["celery", "-A", "tasks", "beat"]

  worker:
    <<: *app
    # `celery -A tasks worker --autoscale`, under a parent that restarts it if it freezes. Docker only reports that.
    command: ["pgcrawl", "worker", "--processes", "1", "--autoscale", "256,8"]
    stop_grace_period: 20s
    deploy:
      replicas: 2

  maintain:
    <<: *app
    command: ["pgcrawl", "maintain"]

  flower:
    <<: *app
    command: ["celery", "-A", "tasks", "flower"]
    environment:
      <<: *environment
      FLOWER_ADDRESS: 0.0.0.0  # within the container
      FLOWER_BASIC_AUTH: pgcrawl:${FLOWER_PASSWORD:?choose a password for Flower}
    ports:
      - 127.0.0.1:5555:5555
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5555/healthcheck')"]
      interval: 10s
      start_period: 30s

  # These start only with `--profile serve` or `--profile monitoring`, and need PGCRAWL_API_KEY too.
  serve:
    <<: *app
    profiles: [serve, monitoring]
    command: ["pgcrawl", "serve", "--host", "0.0.0.0"]
    stop_grace_period: 35s
    environment:
      <<: *environment
      PGCRAWL_API_KEY: ${PGCRAWL_API_KEY:-}
    ports:
      - 127.0.0.1:3002:3002
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:3002/readyz')"]
      interval: 10s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v2.53.0
    profiles: [monitoring]
    restart: unless-stopped
    command: ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
    secrets: [api_key]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    image: prom/alertmanager:v0.27.0
    profiles: [monitoring]
    restart: unless-stopped
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports:
      - 127.0.0.1:9093:9093
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:9093/-/ready"]

  grafana:
    image: grafana/grafana:11.2.0
    profiles: [monitoring]
    restart: unless-stopped
    secrets: [api_key]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/api_key
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:3000/api/health"]

secrets:
  api_key:
    environment: PGCRAWL_API_KEY

volumes:
  postgres:
  prometheus:
  alertmanager:
