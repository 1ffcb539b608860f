# Workers on Kubernetes. See docs/guides/workers.md.
#
# Build and push the image, and name it below. Put TEMPORAL_ADDRESS, the store's credentials and the
# models' keys into the secret:
#
#   kubectl create secret generic hankweave-worker --from-env-file=worker.env
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hankweave-worker
spec:
  replicas: 4
  selector:
    matchLabels:
      app.kubernetes.io/name: hankweave-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hankweave-worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # The default --drain-time, and time to publish after it.
      terminationGracePeriodSeconds: 80
      # Agents run commands here, and have no business with the cluster.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: hankweave:latest
          args:
            - worker
            - --queue=night
            - --store=s3://bucket/hanks
            - --slots=8
            - --cache-gb=20
            - --listen=0.0.0.0:9464
          envFrom:
            - secretRef:
                name: hankweave-worker
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            httpGet:
              path: /health
              port: metrics
          # /health also fails while Temporal or the store is away, which a restart would not mend.
          livenessProbe:
            httpGet:
              path: /metrics
              port: metrics
            initialDelaySeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
              ephemeral-storage: 40Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: work
              mountPath: /home/hankweave/.hankweave
      volumes:
        - name: work
          emptyDir: {}
