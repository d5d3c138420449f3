apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgcrawl-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: serve}
    spec:
      terminationGracePeriodSeconds: 45  # scrapes under way get 30 s
      containers:
        - name: pgcrawl
          command: [pgcrawl, serve, --host, 0.0.0.0]
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 1536Mi}
          ports:
            - {name: http, containerPort: 3002}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz: while the database is away, /metrics and the dashboard must still be there to say so.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}  # until the Service has stopped sending requests
---
apiVersion: v1
kind: Service
metadata:
  name: pgcrawl-serve
spec:
  selector: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 3002, targetPort: http}
