# Service definition shared by compose.yaml and replicas.yaml.
services:
  nirmatch:
    image: nirmatch
    build: { context: ../.., target: cpu }
    pull_policy: build
    environment:
      NIRMATCH_ENCRYPTION_KEY_FILE: /run/secrets/gallery.key
      NIRMATCH_TLS_CERT: /run/secrets/tls.crt
      NIRMATCH_TLS_KEY: /run/secrets/tls.key
    secrets: [gallery.key, tls.crt, tls.key]
    restart: unless-stopped
    # The server drains for up to 20 seconds.
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
