# Calls reach the replicas only through the proxy. The unauthenticated monitoring port is open to
# the proxy and to the `monitoring` namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nirmatch
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: nirmatch }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: nirmatch-proxy }
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: monitor
