apiVersion: apps/v1
kind: Deployment
metadata:
  name: nirmatch
  namespace: nirmatch
spec:
  # Terminates an old replica before creating a new one, because there may be no spare GPU.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: nirmatch
          resources:
            # Images are still decoded on the CPU, so CPU utilization drives the autoscaler.
            requests: { cpu: "4", memory: 3Gi }
            limits: { memory: 6Gi, nvidia.com/gpu: 1 }
