apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: nirmatch
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: nirmatch }
  minReplicas: 2
  # haproxy.cfg has 32 server slots.
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
  behavior:
    # Scale down slowly, because a new replica must load the whole gallery.
    scaleDown: { stabilizationWindowSeconds: 600 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nirmatch
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: nirmatch }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nirmatch-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: nirmatch-proxy }
