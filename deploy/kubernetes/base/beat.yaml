apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgcrawl-beat
spec:
  replicas: 2  # one stands by
  selector:
    matchLabels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: beat}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: beat}
    spec:
      terminationGracePeriodSeconds: 15
      containers:
        - name: pgcrawl
          command: [celery, -A, tasks, beat]
          resources:
            requests: {cpu: 200m, memory: 192Mi}
            limits: {memory: 512Mi}
          startupProbe:
            exec: {command: [sh, -c, 'find "$PGCRAWL_HEARTBEAT_FILE" -newermt "-10 seconds" | grep -q .']}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            exec: {command: [sh, -c, 'find "$PGCRAWL_HEARTBEAT_FILE" -newermt "-60 seconds" | grep -q .']}
            timeoutSeconds: 5
