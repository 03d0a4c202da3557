# Replicas that share a gallery in PostgreSQL, behind a proxy. See docs/deployment.md.
name: nirmatch-replicas

services:
  nirmatch:
    extends: { file: server.yaml, service: nirmatch }
    deploy: { replicas: 2 }
    # The password is read from a file, so that `docker inspect` does not show it.
    entrypoint: [sh, -c, 'PGPASSWORD=$$(cat /run/secrets/postgres.password) exec nirmatch "$$@"', sh]
    command: [serve]
    environment:
      # Traffic on the `inside` network stays on this host.
      NIRMATCH_DATABASE_URL: postgres://nirmatch@postgres/nirmatch?sslmode=disable
      NIRMATCH_MONITOR_LISTEN: 0.0.0.0:9090
    secrets: [postgres.password]
    tmpfs: ["/var/lib/nirmatch:uid=10001,gid=10001,mode=0700"]
    networks: [inside]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:17-bookworm
    environment:
      POSTGRES_USER: nirmatch
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres.password
    secrets: [postgres.password]
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=nirmatch]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  proxy:
    image: haproxy:3.2-alpine
    environment:
      REPLICAS: nirmatch
      TLS_DIR: /run/secrets
    secrets: [ca.crt, tls.crt, tls.key]
    volumes: ["../kubernetes/base/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["50051:50051"]
    networks: [inside, outside]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits: { core: 0 }

networks:
  inside: { internal: true }
  outside:

volumes:
  database:

secrets:
  ca.crt: { file: secrets/ca.crt }
  gallery.key: { file: secrets/gallery.key }
  postgres.password: { file: secrets/postgres.password }
  tls.crt: { file: secrets/tls.crt }
  tls.key: { file: secrets/tls.key }
