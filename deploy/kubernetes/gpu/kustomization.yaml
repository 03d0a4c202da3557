# Overlay with one NVIDIA GPU per replica. It needs NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: nirmatch, newTag: 0.1.0-cuda }
configMapGenerator:
  - name: nirmatch
    namespace: nirmatch
    behavior: merge
    literals: [NIRMATCH_WORKERS=4]
patches:
  - path: server.yaml
  - target: { kind: HorizontalPodAutoscaler }
    patch: '[{ "op": "replace", "path": "/spec/maxReplicas", "value": 4 }]'
