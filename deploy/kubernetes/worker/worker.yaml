apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgcrawl-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: worker, track: stable}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: worker, track: stable}
    spec:
      terminationGracePeriodSeconds: 30  # on SIGTERM it hands its URLs back, within 15 s
      containers:
        - name: pgcrawl
          command: [pgcrawl, worker, --processes, "1", --autoscale, "256,8"]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          startupProbe:
            exec: {command: [sh, -c, 'find "$PGCRAWL_HEARTBEAT_FILE" -newermt "-10 seconds" | grep -q .']}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            exec: {command: [sh, -c, 'find "$PGCRAWL_HEARTBEAT_FILE" -newermt "-60 seconds" | grep -q .']}
            timeoutSeconds: 5
