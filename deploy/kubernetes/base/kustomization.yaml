# Replicas that share a gallery in your PostgreSQL, behind a proxy. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nirmatch
resources:
  - server.yaml
  - scaling.yaml
  - proxy.yaml
  - network.yaml
configMapGenerator:
  - name: nirmatch
    literals:
      # An emptyDir is owned by root, so the server creates a private subdirectory.
      - NIRMATCH_DATA_DIR=/var/lib/nirmatch/data
      - NIRMATCH_ENCRYPTION_KEY_FILE=/etc/nirmatch/gallery/gallery.key
      - NIRMATCH_LOG_FORMAT=json
      - NIRMATCH_MONITOR_LISTEN=0.0.0.0:9090
      - NIRMATCH_TLS_CERT=/etc/nirmatch/tls/tls.crt
      - NIRMATCH_TLS_KEY=/etc/nirmatch/tls/tls.key
      # Without a CPU limit, `auto` would count every core of the node.
      - NIRMATCH_WORKERS=2
  - name: nirmatch-proxy
    files: [haproxy.cfg]
