apiVersion: apps/v1
kind: Deployment
metadata:
  name: nirmatch
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: nirmatch }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  # Lets the proxy discover a new replica before an old one is terminated.
  minReadySeconds: 10
  template:
    metadata:
      labels: { app.kubernetes.io/name: nirmatch }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      # Service links would set NIRMATCH_PORT, and an unknown NIRMATCH_* variable fails startup.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Covers the preStop delay and the 20-second drain, with a margin.
      terminationGracePeriodSeconds: 40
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
            matchLabels: { app.kubernetes.io/name: nirmatch }
      containers:
        - name: nirmatch
          image: nirmatch:0.1.0
          envFrom:
            - configMapRef: { name: nirmatch }
          env:
            - name: NIRMATCH_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: nirmatch-gallery, key: database-url }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: monitor, containerPort: 9090 }
          # Liveness passes while the server loads the gallery or waits for the database.
          startupProbe:
            httpGet: { path: /livez, port: monitor }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /livez, port: monitor }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: monitor }
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # The proxy keeps sending calls until it sees that the replica was removed.
            preStop:
              exec: { command: [sleep, "10"] }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            # The server sizes its memory for requests, decoding and connections from this limit.
            limits: { memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/nirmatch }
            - { name: gallery, mountPath: /etc/nirmatch/gallery, readOnly: true }
            - { name: tls, mountPath: /etc/nirmatch/tls, readOnly: true }
      volumes:
        - name: data
          emptyDir: { medium: Memory, sizeLimit: 16Mi }
        - name: gallery
          secret: { secretName: nirmatch-gallery, defaultMode: 288 } # 0440
        - name: tls
          secret: { secretName: nirmatch-tls, defaultMode: 288 }
---
# Headless Service: gives the proxy one address per ready replica.
apiVersion: v1
kind: Service
metadata:
  name: nirmatch-replicas
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: nirmatch }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
    - { name: monitor, port: 9090, targetPort: monitor }
