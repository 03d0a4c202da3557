apiVersion: apps/v1
kind: Deployment
metadata:
  name: nirmatch-proxy
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: nirmatch-proxy }
  template:
    metadata:
      labels: { app.kubernetes.io/name: nirmatch-proxy }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: nirmatch-proxy }
      containers:
        - name: haproxy
          image: haproxy:3.2-alpine
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            # HAProxy does not apply the pod's search domains.
            - { name: REPLICAS, value: "nirmatch-replicas.$(NAMESPACE).svc.cluster.local" }
            - { name: TLS_DIR, value: /etc/nirmatch/tls }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: monitor, containerPort: 9090 }
          livenessProbe:
            tcpSocket: { port: monitor }
          readinessProbe:
            httpGet: { path: /readyz, port: monitor }
            periodSeconds: 2
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /usr/local/etc/haproxy, readOnly: true }
            - { name: tls, mountPath: /etc/nirmatch/tls, readOnly: true }
      volumes:
        - name: config
          configMap: { name: nirmatch-proxy }
        - name: tls
          secret: { secretName: nirmatch-tls, defaultMode: 288 } # 0440
---
# The client-facing Service.
apiVersion: v1
kind: Service
metadata:
  name: nirmatch
spec:
  selector: { app.kubernetes.io/name: nirmatch-proxy }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
