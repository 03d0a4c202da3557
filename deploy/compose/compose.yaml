# One server, with its gallery in a volume. See docs/deployment.md.
name: nirmatch

services:
  nirmatch:
    extends: { file: server.yaml, service: nirmatch }
    ports: ["50051:50051"]
    volumes: ["gallery:/var/lib/nirmatch"]

volumes:
  gallery:

secrets:
  gallery.key: { file: secrets/gallery.key }
  tls.crt: { file: secrets/tls.crt }
  tls.key: { file: secrets/tls.key }
