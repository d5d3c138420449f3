apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgcrawl-maintain
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: maintain}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pgcrawl, app.kubernetes.io/component: maintain}
    spec:
      terminationGracePeriodSeconds: 15
      containers:
        - name: pgcrawl
          command: [pgcrawl, maintain]
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 1Gi}
          startupProbe:
            exec: {command: [sh, -c, 'find "$PGCRAWL_HEARTBEAT_FILE" -newermt "-10 seconds" | grep -q .']}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            exec: {command: [sh, -c, 'find "$PGCRAWL_HEARTBEAT_FILE" -newermt "-600 seconds" | grep -q .']}
            timeoutSeconds: 5
